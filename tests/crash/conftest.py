from tests.unit.conftest import api, cards, make_rig, rig, server  # noqa: F401
