"""Numbers and lists as people read them."""

from collections.abc import Iterable

import pandas as pd

MISSING = "–"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Iterable[str], last: str = "and") -> str:
    *others, final = words
    return f"{', '.join(others)} {last} {final}" if others else final


def first_of(items: Iterable[object], most: int = 5) -> list[str]:
    words = list(map(str, items))
    return words if len(words) <= most else [*words[:most], f"{len(words) - most:,} more"]


def ordinal(place: int) -> str:
    endings = {} if place % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{place:,}{endings.get(place % 10, 'th')}"


def percent(fraction: float, digits: int = 1, sign: str = "") -> str:
    if pd.isna(fraction):
        return MISSING
    return f"{round(100 * fraction, digits) + 0:{sign}.{digits}f}".replace("-", "−")


def three_digits(value: float) -> str:
    if pd.isna(value):
        return MISSING
    if value < 0:
        return f"−{three_digits(-value)}"
    if value >= 1e6:
        return short(value, 3)
    return f"{value:#.3g}".rstrip(".") if value < 100 else f"{value:.0f}"


def short(value: float, digits: int = 2) -> str:
    """Such as 0.003, 420 or 1.2e-7."""
    if pd.isna(value):
        return MISSING
    rounded = float(f"{value:.{digits}g}")
    if not rounded or 1e-3 <= abs(rounded) < 1e4:
        return f"{rounded:.{max(digits, 6)}g}"
    mantissa, _, exponent = f"{rounded:.{digits - 1}e}".partition("e")
    return f"{float(mantissa):g}e{int(exponent)}" if exponent else mantissa
