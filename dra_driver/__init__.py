"""A Kubernetes DRA driver for hypervisors, the devices around them, and their domains."""

import sys

from dra_driver.aliases import MovedModuleImporter

sys.meta_path.insert(0, MovedModuleImporter())
