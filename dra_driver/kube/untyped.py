"""Resources that are still read as plain dicts."""

from dra_driver.kube import resources
from dra_driver.kube.resources import DRA_GROUP as DRA_GROUP
from dra_driver.kube.resources import DRA_VERSIONS as DRA_VERSIONS
from dra_driver.model.names import DRIVER, Json


class Resource(resources.Resource[Json]):
    pass


NODES = Resource("", "nodes", "v1")
PODS = Resource("", "pods", "v1")
EVENTS = Resource("", "events", "v1")
CONFIG_MAPS = Resource("", "configmaps", "v1")
DAEMON_SETS = Resource("apps", "daemonsets", "v1")
DEPLOYMENTS = Resource("apps", "deployments", "v1")
LEASES = Resource("coordination.k8s.io", "leases", "v1")
SLICES = Resource(DRA_GROUP, "resourceslices", page=100)  # each may have 128 devices
CLASSES = Resource(DRA_GROUP, "deviceclasses")
CLAIMS = Resource(DRA_GROUP, "resourceclaims")
CLAIM_TEMPLATES = Resource(DRA_GROUP, "resourceclaimtemplates")
DOMAINS = Resource(DRIVER, "domains", "v1alpha1", page=20)  # each may be large
