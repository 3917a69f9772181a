"""Kubernetes' quantities, such as 1k and 80Gi.

The `kubernetes` package has a parser, but importing it costs half a second and much memory.
"""

from contextlib import suppress
from decimal import Decimal

_BINARY = ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_DECIMAL = ("k", "M", "G", "T", "P", "E")
_FACTORS = {
    **{suffix: Decimal(1024) ** power for power, suffix in enumerate(_BINARY, start=1)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate(_DECIMAL, start=1)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("num", start=-3)},
}


def parse_quantity(quantity: str | int) -> Decimal:
    """Return its value, or raise ValueError."""
    text = str(quantity)
    suffix = next((suffix for suffix in _FACTORS if text.endswith(suffix)), "")
    with suppress(ArithmeticError):
        if (number := Decimal(text.removesuffix(suffix))).is_finite():
            return number * _FACTORS.get(suffix, 1)
    raise ValueError(f"{text!r} is not a quantity")


def as_quantity(amount: int) -> str:
    """Spell it as the API server spells it back, or every comparison would see a change."""
    binary = amount >= 2**20 and amount % 1024 == 0
    base, suffixes = (1024, _BINARY) if binary else (1000, _DECIMAL)
    suffix = ""
    for larger in suffixes:
        if amount and amount % base == 0:
            amount, suffix = amount // base, larger
    return f"{amount}{suffix}"
