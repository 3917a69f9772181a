"""A node label that says who serves a plugin's resources, so that nodes can move one at a time."""

import json
import shlex

from dra_driver.model.names import DRIVER
from dra_driver.tools.migration.manifests import Manifest
from dra_driver.tools.migration.plugins.plugin import Plugin
from dra_driver.tools.migration.plugins.selection import (
    Rule,
    Terms,
    as_selector_terms,
    intersection,
)

_PREFIX = f"migrate.{DRIVER}/"
TO_AGENT = "agent"


def label_of(plugin: Plugin) -> str:
    return _PREFIX + plugin.name


def before_handover(terms: Terms) -> Terms:
    """The terms without the patch's rule, which a live DaemonSet may have already."""
    return tuple(tuple(rule for rule in term if not rule.key.startswith(_PREFIX)) for term in terms)


def patch_command(daemon_set: Manifest, plugin: Plugin, terms: Terms) -> str:
    """Takes the plugin off each node that has the label. OnDelete keeps its other pods running."""
    unlabelled = intersection(terms, ((Rule(label_of(plugin), "DoesNotExist"),),))
    required = {"nodeSelectorTerms": as_selector_terms(unlabelled)}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    spec = {
        "updateStrategy": {"type": "OnDelete", "rollingUpdate": None},
        "template": {"spec": {"affinity": affinity}},
    }
    namespace = [f"--namespace={daemon_set.namespace}"] if daemon_set.namespace else []
    patch = json.dumps({"spec": spec}, separators=(",", ":"))
    words = ["kubectl", *namespace, "patch", f"daemonset/{daemon_set.name}", "--type=merge"]
    return shlex.join([*words, "--patch", patch])
