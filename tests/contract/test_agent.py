"""The unit tier's behaviour tests again, with a real API server in the stand-in's place."""
# ruff: noqa: F403

from tests.unit.test_classic import *
from tests.unit.test_cleanup import *
from tests.unit.test_compute_domain import *
from tests.unit.test_controller import *
from tests.unit.test_domain_egress import *
from tests.unit.test_domain_files import *
from tests.unit.test_domain_pools import *
from tests.unit.test_domain_seeds import *
from tests.unit.test_domain_status import *
from tests.unit.test_events import *
from tests.unit.test_fairness import *
from tests.unit.test_health import *
from tests.unit.test_informer import *
from tests.unit.test_member_keys import *
from tests.unit.test_prepare import *
from tests.unit.test_process import *
from tests.unit.test_records import *
from tests.unit.test_slices import *
from tests.unit.test_tap_failures import *
