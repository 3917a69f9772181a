"""These names are in `connection`."""

from dra_driver.kube.connection import Cluster, connect_as_user

__all__ = ["Cluster", "connect_as_user"]
