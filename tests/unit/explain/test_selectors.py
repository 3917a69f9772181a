import pytest
from msgspec import convert

from dra_driver.kube.objects.dra import DeviceFields
from dra_driver.tools.diagnosis.explain.selectors import (
    CannotEvaluateError,
    MissingKeyError,
    matches_selector,
)
from tests.support.selectors import ANSWERS, DEVICE, DRIVER, spelled_out

FIELDS = convert(DEVICE, DeviceFields)


@pytest.mark.parametrize(("expression", "answer"), ANSWERS.items())
def test_a_selector_gets_the_schedulers_answer(expression, answer):
    assert matches_selector(expression, DRIVER, FIELDS) is answer


@pytest.mark.parametrize(
    "short",
    [
        "A.absent == 1",
        'A["absent"] == 1 && A.nested',
        "!(A.absent > 1 || A.absent < 1)",
        "cel.bind(it, A, it.absent)",
        'C.absent.isLessThan(quantity("1"))',
    ],
)
def test_reading_what_the_device_lacks_names_it(short):
    with pytest.raises(MissingKeyError, match=r"^absent$"):
        matches_selector(spelled_out(short), DRIVER, FIELDS)


TEN = str(list(range(10)))


@pytest.mark.parametrize(
    ("short", "why"),
    [
        ('A.model.indexOf("H") == 0 || true', r"does not know indexOf\(\)"),
        ('A[?"model"].hasValue()', "syntax"),
        ('A.firmware == "2.10.0"', "neither true nor false"),
        ('A.absent == 1 || semver("v2", true).major() == 2', "neither true nor false"),
        ("A.cores", "neither true nor false"),
        (f"{TEN}.all(a, {TEN}.all(b, {TEN}.all(c, {TEN}.all(d, a >= 0))))", "over 2000 steps"),
    ],
)
def test_what_cannot_be_evaluated_is_not_guessed(short, why):
    with pytest.raises(CannotEvaluateError, match=why):
        matches_selector(spelled_out(short), DRIVER, FIELDS)


def test_an_attribute_of_a_newer_type_is_not_guessed():
    device = convert({"attributes": {"lanes": {"ints": [1]}}}, DeviceFields)

    with pytest.raises(CannotEvaluateError, match='the type of attribute "lanes"'):
        matches_selector("true", DRIVER, device)
