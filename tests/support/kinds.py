"""Shorthands for testing a built-in kind in `KindHarness`."""

from dra_driver.agent.config import kinds_of
from dra_driver.model.edits import Edits, merged
from dra_driver.sdk import Grant
from tests.support.rig import ALONE


def kinds_that_are_on(environ=None, **kinds):
    return kinds_of({"kinds": ALONE | kinds}, environ or {})


def edits_for(harness, *ids):
    """The kind's own edits for these ids of its first classic resource, healthy or not."""
    resource, kind = harness.offer.classic[0], harness.kind
    devices = {device.name: device for device in harness.offer.devices}
    names = dict.fromkeys(resource.ids[device_id] for device_id in ids)
    grant = Grant(tuple(devices[name] for name in names), resource=resource.name, ids=ids)
    each = [kind.edits(device, grant) for device in grant.devices]
    return merged([*each, Edits(env=kind.variables(grant))])
