"""A failed Prepare's reason survives the text that the kubelet puts around it."""

import pytest

from dra_driver.model import reasons
from dra_driver.model.reasons import Reason, reason_of_prepare_error


@pytest.mark.parametrize(
    ("reason", "text"),
    [
        (Reason.DOWNLOADING, reasons.downloading("lab", 'artifact "disk" has 1 B of 4 B (25%)')),
        (Reason.ARTIFACT_FAILED, reasons.artifact_failed("lab", "disk", "404: correct its url")),
        (Reason.NO_INDEX, reasons.no_index("lab", "check the controller")),
    ],
)
def test_a_reason_is_read_back_from_the_kubelets_event(reason, text):
    event = f"Failed to prepare dynamic resources: NodePrepareResources failed: {text}"

    assert reason_of_prepare_error(event) == (reason, text)


def test_any_other_error_has_no_reason():
    assert reason_of_prepare_error("device kvm is unhealthy") == (None, "device kvm is unhealthy")
