"""Whether a device matches a selector. The evaluator is slow to load, and few pods need it."""

from msgspec.json import encode

from dra_driver.kube.objects.dra import DeviceFields
from dra_driver.model.errors import DriverError


class CannotEvaluateError(DriverError):
    """This evaluator can't evaluate the expression, although the scheduler may be able to."""


class MissingKeyError(DriverError):
    """The expression reads a key that the device lacks, which fails in the scheduler too."""


def matches_selector(expression: str, driver: str, device: DeviceFields) -> bool:
    """Return whether a device of this driver matches the selector.

    Raise MissingKeyError if the scheduler would fail too, and CannotEvaluateError if its answer is
    not known.
    """
    from dra_driver.tools.diagnosis.explain.cel import evaluate

    if isinstance(outcome := evaluate(expression, driver, encode(device)), bool):
        return outcome
    raise outcome.with_traceback(None)
