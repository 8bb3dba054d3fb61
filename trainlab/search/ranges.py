"""The range of a hyperparameter that is written `{ tune = [low, high] }`."""

import math
from typing import NamedTuple, Self

from trainlab.runtime import portable


class Range(NamedTuple):
    """Points are spread evenly over its scale. That is the logarithm, unless the range reaches
    zero. Between 0 and 1 it is the log-odds, so that 0.99 lies as far from 0.9 as 0.01 from 0.1."""

    low: float
    high: float

    @classmethod
    def parse(cls, written: object) -> Self:
        ends = written if isinstance(written, list | tuple) else ()
        numbers = [end for end in ends if type(end) in (int, float) and math.isfinite(end)]
        if not (len(numbers) == len(ends) == 2 and numbers[0] < numbers[1]):
            raise ValueError("write { tune = [low, high] }, with two numbers and the lower first")
        return cls(*numbers)

    def at(self, share: float) -> float:
        """So far along it, to three digits."""
        low, high = self._scaled(self.low), self._scaled(self.high)
        if self.low <= 0:
            value = low + share * (high - low)
        else:
            value = low * portable.power(high / low, share)
            value /= 1 + value * (self.high < 1)
        value = round(1 - rounded(1 - value), 15) if 0.5 < value < 1 else rounded(value)
        return self.typed(min(self.high, max(self.low, value)))

    def typed(self, value: float) -> float:
        """Whole ends from 1 up give whole numbers."""
        is_whole = isinstance(self.low, int) and isinstance(self.high, int) and self.low >= 1
        return round(value) if is_whole else float(value)

    def _scaled(self, value: float) -> float:
        return value / (1 - value) if 0 < self.low < self.high < 1 else value


def rounded(value: float) -> float:
    return float(f"{value:.3g}")
