"""A metric's values as people read them."""

import math
from dataclasses import dataclass

import pandas as pd

from trainlab.store.records import ACCURACY, Metric
from trainlab.wording import MISSING, percent, short


@dataclass(frozen=True)
class Scale:
    metric: Metric

    @property
    def factor(self) -> int:
        """From a table's values to a figure's."""
        return 100 if self.metric.percent else 1

    @property
    def name(self) -> str:
        return self.metric.name.replace("_", " ")

    @property
    def direction(self) -> str:
        return f"{'higher' if self.metric.higher_is_better else 'lower'} is better"

    @property
    def floor_note(self) -> str:
        if self.metric.percent:
            return "A diverged trial scores the trivial baseline."
        return (
            "A trial that diverged, or did worse than the trivial baseline, scores that baseline."
        )

    def value(self, value: float, brief: bool = False) -> str:
        if self.metric.percent:
            return percent(value, 0 if brief else 1)
        return _significant(value, 3 if brief else 4)

    def level(self, value: float, brief: bool = False) -> str:
        """Such as "91.2%", "83.0% auc" or "rmse 5.310"."""
        if not self.metric.percent:
            return f"{self.name} {self.value(value, brief)}"
        return f"{self.value(value, brief)}%" + f" {self.name}" * (self.metric != ACCURACY)

    def target(self, value: float) -> str:
        return self.level(value).replace(".0%", "%")

    def gap(self, value: float, sign: str = "") -> str:
        return percent(value, sign=sign) if self.metric.percent else _significant(value, 3, sign)

    @property
    def gap_unit(self) -> str:
        return "points" if self.metric.percent else f"in {self.name}"

    def amount(self, value: float) -> str:
        """Such as "5.3 points" or "0.120 in rmse"."""
        return f"{self.gap(value)} {self.gap_unit}"

    def interval(self, low: float, high: float) -> str:
        """Of a gap, if it has one."""
        return "" if pd.isna(low) else f" ({self.gap(low)} to {self.gap(high)})"

    def difference(self, mean: float, low: float, high: float) -> str:
        return self.gap(mean, "+") + self.interval(low, high)

    def column(self, split: str) -> str:
        """Such as "val %" or "test rmse"."""
        words = [split, *[self.name] * (self.metric != ACCURACY), *["%"] * self.metric.percent]
        return " ".join(words)

    def axis(self, before: str, after: str = "", of_gaps: bool = False) -> str:
        """Such as "Test accuracy (%)"."""
        unit = ("points" if of_gaps else "%") if self.metric.percent else self.direction
        return " ".join(filter(None, [before, self.name, after, f"({unit})"]))


def _significant(value: float, digits: int, sign: str = "") -> str:
    if pd.isna(value):
        return MISSING
    size = abs(value)
    if 1e-3 <= size < 1e7:
        text = f"{size:,.{max(0, digits - 1 - math.floor(math.log10(size)))}f}"
    else:
        text = short(size, digits)
    return ("−" if value < 0 else sign) + text
