"""The calculator's arithmetic: fractions of a bounded size, approximated only where a root is irrational."""

import decimal
import math
from collections.abc import Callable
from fractions import Fraction

MOST_DIGITS = 1000
SHOWN_DIGITS = 12
"""Significant digits of a result whose decimal expansion does not end soon."""

_LIMIT = 10**MOST_DIGITS
_LONGEST_EXACT = 40
_WORKING_DIGITS = 60
_NOISE = Fraction(1, 10**50)


class Rounded(Fraction):
    """A value that is right to about 60 digits only."""


PI = Rounded("3.14159265358979323846264338327950288419716939937510582097494459")


_OPERATIONS: dict[str, Callable[[Fraction, Fraction], Fraction]] = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "+%": lambda a, b: a * (1 + b),
    "-%": lambda a, b: a * (1 - b),
    "*": lambda a, b: a * b,
    "of": lambda a, b: a * b,
    "off": lambda a, b: (1 - a) * b,
    "/": lambda a, b: a / b,
    "mod": lambda a, b: a % b,
    "^": lambda a, b: _power(a, b),
}


def operate(operator: str, a: Fraction, b: Fraction) -> Fraction:
    result = _bounded(_OPERATIONS[operator](a, b))
    if not (isinstance(a, Rounded) or isinstance(b, Rounded)):
        return result
    if operator == "mod" and abs(a) * _NOISE * 10**SHOWN_DIGITS > abs(b):
        raise ArithmeticError("the remainder is lost in rounding")
    # What is left of sqrt(2) * sqrt(2) - 2 is rounding, and no result.
    return Rounded(0 if operator in ("+", "-", "mod") and abs(result) < _NOISE * abs(a) else result)


def _bounded(value: Fraction) -> Fraction:
    """The value, rounded if only its precision is past the limit."""
    if max(abs(value.numerator), value.denominator) < _LIMIT:
        return value
    if not Fraction(1, _LIMIT) < abs(value) < _LIMIT:
        raise _too_long()
    return Rounded(_rounded(value, _WORKING_DIGITS))


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if base == 0:
        return base ** ((exponent > 0) - (exponent < 0))
    if base < 0:
        if exponent.denominator % 2 == 0:
            raise ArithmeticError("the result is not a real number")
        return operate("*", _power(-base, exponent), Fraction(-1 if exponent.numerator % 2 else 1))
    digits = math.log10(max(base.numerator, base.denominator))
    if Fraction(digits) * abs(exponent) <= MOST_DIGITS and (root := _rational_root(base, exponent.denominator)):
        return root**exponent.numerator
    context = decimal.Context(_WORKING_DIGITS, Emax=MOST_DIGITS, Emin=-MOST_DIGITS)
    context.traps[decimal.Subnormal] = True
    try:
        # An error in the base grows with the exponent, so the base keeps that many more digits.
        precision = _WORKING_DIGITS + len(str(abs(int(exponent))))
        return Rounded(context.power(_rounded(base, precision), _rounded(exponent, _WORKING_DIGITS)))
    except (decimal.Overflow, decimal.Subnormal):
        raise _too_long() from None


def written(value: Fraction) -> str:
    """In full if it is whole or its decimals end soon, and otherwise rounded."""
    if value.denominator == 1 and not isinstance(value, Rounded):
        return str(value.numerator)
    shown = _rounded(value, _LONGEST_EXACT)
    if shown != value:
        shown = _rounded(value, max(SHOWN_DIGITS, min(shown.adjusted() + 3, _LONGEST_EXACT)))
    shown = shown.normalize(decimal.Context(_LONGEST_EXACT))
    return format(shown, "f" if -SHOWN_DIGITS <= shown.adjusted() < _LONGEST_EXACT else "e")


def _rounded(value: Fraction, digits: int) -> decimal.Decimal:
    return decimal.Context(digits).divide(value.numerator, value.denominator)


def _rational_root(value: Fraction, degree: int) -> Fraction | None:
    parts = value.as_integer_ratio()
    roots = [_whole_root(part, degree) for part in parts]
    return Fraction(roots[0], roots[1]) if tuple(root**degree for root in roots) == parts else None


def _whole_root(number: int, degree: int) -> int:
    """The root, rounded down, by Newton's method from above."""
    if degree >= number.bit_length():
        return 1
    root = 1 << -(-number.bit_length() // degree)
    while (better := ((degree - 1) * root + number // root ** (degree - 1)) // degree) < root:
        root = better
    return root


def _too_long() -> OverflowError:
    return OverflowError(f"a number in it would have over {MOST_DIGITS} digits")
