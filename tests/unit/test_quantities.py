"""Quantities are read as the `kubernetes` package reads them, and written as the server does."""

import pytest
from kubernetes.utils.quantity import parse_quantity as reference

from dra_driver.model.quantities import as_quantity, parse_quantity


@pytest.mark.parametrize(
    "text", [110, "0", "1k", "1.5Gi", "100m", "7u", "3n", "2E", "2Ei", "1e3", "1E3", "-4M", "+.5Ki"]
)
def test_a_quantity_has_the_value_that_kubernetes_gives_it(text):
    assert parse_quantity(text) == reference(text)


@pytest.mark.parametrize("text", ["", "k", "1ki", "1Gb", "NaN", "Infinity", "1e999999999"])
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("amount", "text"),
    [(0, "0"), (110, "110"), (1024, "1024"), (2000, "2k"), (80 * 2**30, "80Gi"), (2**62, "4Ei")],
)
def test_an_amount_is_written_in_its_shortest_form(amount, text):
    assert as_quantity(amount) == text
