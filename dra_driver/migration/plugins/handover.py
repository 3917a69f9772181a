"""A node label that says who serves a plugin's resources, so that nodes can move one at a time."""

import json
import shlex

from dra_driver.migration.manifests import Manifest
from dra_driver.migration.plugins.peer import Peer
from dra_driver.migration.plugins.selection import Rule, Terms, both, written
from dra_driver.model.names import DRIVER

_PREFIX = f"migrate.{DRIVER}/"
TO_AGENT = "agent"


def label_of(peer: Peer) -> str:
    return _PREFIX + peer.name


def before_handover(terms: Terms) -> Terms:
    """A live DaemonSet may have the patch already."""
    return tuple(tuple(rule for rule in term if not rule.key.startswith(_PREFIX)) for term in terms)


def patch_command(daemon_set: Manifest, peer: Peer, terms: Terms) -> str:
    """Takes the plugin off each node that has the label. OnDelete keeps its other pods running."""
    unlabelled = both(terms, ((Rule(label_of(peer), "DoesNotExist"),),))
    required = {"nodeSelectorTerms": written(unlabelled)}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    spec = {
        "updateStrategy": {"type": "OnDelete", "rollingUpdate": None},
        "template": {"spec": {"affinity": affinity}},
    }
    namespace = [f"--namespace={daemon_set.namespace}"] if daemon_set.namespace else []
    patch = json.dumps({"spec": spec}, separators=(",", ":"))
    words = ["kubectl", *namespace, "patch", f"daemonset/{daemon_set.name}", "--type=merge"]
    return shlex.join([*words, "--patch", patch])
