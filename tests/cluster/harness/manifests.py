"""The shipped manifests, and variations on them."""

import yaml

from .cluster import Object
from .commands import REPOSITORY

RESOURCE_CLASSES = REPOSITORY / "resourceclasses"


def shipped(path: str) -> list[Object]:
    return list(yaml.safe_load_all((RESOURCE_CLASSES / path).read_text()))


def example_pod(
    path: str,
    *,
    name: str | None = None,
    node: str | None = None,
    template: str | None = None,
    script: str | None = None,
) -> Object:
    """The pod in examples/`path`, with another name, node, claim template or shell script."""
    (pod,) = (each for each in shipped(f"examples/{path}") if each["kind"] == "Pod")
    spec = pod["spec"]
    if name:
        pod["metadata"]["name"] = name
    if node:  # not nodeName, which skips the scheduler, and with it the allocation of claims
        spec["nodeSelector"] = {"kubernetes.io/hostname": node}
    if template:
        spec["resourceClaims"][0]["resourceClaimTemplateName"] = template
    if script:
        spec["containers"][0]["command"] = ["sh", "-ec", script]
        spec["terminationGracePeriodSeconds"] = 1
    return pod


def hypervisor_template(name: str, expression: str) -> Object:
    """A claim template for a hypervisor whose attributes, `it`, meet a CEL expression."""
    (template,) = shipped("templates/hypervisor.yaml")
    template["metadata"]["name"] = name
    bound = f'cel.bind(it, device.attributes["dra.hypervisor"], {expression})'
    request = template["spec"]["spec"]["devices"]["requests"][0]
    request["exactly"]["selectors"] = [{"cel": {"expression": bound}}]
    return template
