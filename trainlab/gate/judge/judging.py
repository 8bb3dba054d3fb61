"""From estimates to a few findings, each under the simplest name that explains it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from trainlab.gate.judge.estimates import Estimates, Flags, Floats, exact
from trainlab.gate.judge.groups import Groups, Kind, spelled
from trainlab.gate.judge.verdict import Change, Part
from trainlab.wording import plural

FALSE_ALARM_RISK = 0.004  # of one part, over all its groups
_MISS_RISK = 0.025  # so the 95% interval must lie within the margin
_NEARLY = 0.9

Estimator = Callable[[csr_array], Estimates]


class Unit(NamedTuple):
    shown: Callable[[float], float]  # from harm to the number that people read
    suffix: str


PERCENT = Unit(lambda log_ratio: 100 * math.expm1(min(log_ratio, 700)), "%")


class Finding(NamedTuple):
    change: Change
    cases: Flags
    name: str


@dataclass(frozen=True)
class Judge:
    groups: Groups
    estimator: Estimator
    unit: Unit
    judged: Flags  # the cases that have data

    def regressions(self, margin: Floats | float) -> list[Finding]:
        """Changes that are over the margin, and that noise does not explain."""
        return list(self._significant(margin, lambda estimates: estimates))

    def improvements(self, margin: Floats | float) -> list[Finding]:
        return list(self._significant(margin, lambda estimates: -estimates))

    def doubts(self, allowed: Floats, limit: Floats, explained: list[Finding]) -> list[Finding]:
        """Among the other cases, changes that look over `allowed`, or may reach `limit`.

        The risk of missing one needs no sharing out: to pass, every group must clear its limit.
        """
        left = self.judged & ~np.any([finding.cases for finding in explained], axis=0)
        found: list[Finding] = []
        while True:
            estimates = self._among(left)
            doubtful = (estimates.most() > allowed) | (estimates.most(_MISS_RISK) >= limit)
            if not doubtful.any():
                return found
            group = self._simplest(doubtful, estimates.most(_MISS_RISK), left)
            found.append(self._finding(group, estimates, left))
            left = left & ~found[-1].cases

    def overall(self) -> str:
        text = self._finding(0, self._among(self.judged), self.judged).change.text
        return text.replace("everything:", "overall")

    def not_ruled_out(self) -> tuple[float, str]:
        """The largest harm to all cases or to a level, and in words also that to a single case."""
        most = np.nan_to_num(self._among(self.judged).most(_MISS_RISK), nan=-np.inf).clip(min=0)
        broad = self.groups.kinds <= Kind.LEVEL
        worst, in_one = int(np.where(broad, most, -1).argmax()), float(most[~broad].max(initial=0))
        shown, suffix = self.unit
        if not (most[worst] or in_one):
            return 0, "any harm is ruled out"
        places = [f"{_number(shown(most[worst]), '+')}{suffix}"]
        if worst:
            places[0] += f" in {spelled(self.groups.levels[worst])}"
        if in_one > most[worst]:
            places.append(f"{_number(shown(in_one), '+')}{suffix} in a single case")
        return abs(float(shown(most[worst]))), f"not ruled out: {', and '.join(places)}"

    def _significant(
        self, margin: Floats | float, turned: Callable[[Estimates], Estimates]
    ) -> Iterator[Finding]:
        """A slow level also raises every group that it meets, so its cases are then set aside."""
        kinds, members = self.groups.kinds, self.groups.members
        risks = FALSE_ALARM_RISK / len(set(kinds)) / np.bincount(kinds)[kinds]
        left = self.judged
        while True:
            estimates = self._among(left)
            harm = turned(estimates)
            large, proven = harm.least() > margin, _is_proven(harm, margin, risks)
            if not proven.any():
                return
            # That something changed is now shown. Where it changed is a matter of the best fit.
            touched = members[[self._simplest(proven, harm.mean, left)]].toarray()[0] * left
            group = self._simplest(large & (members @ touched > 0), harm.mean, left)
            finding = self._finding(group, estimates, left)
            yield finding
            left = left & ~finding.cases

    def _among(self, cases: Flags) -> Estimates:
        return self.estimator(csr_array(self.groups.members.multiply(cases)))

    def _simplest(self, eligible: Flags, size: Floats, left: Flags) -> int:
        """Of those that explain nearly as many squares as the best, a whole one, or the first."""
        counts = self.groups.members @ left
        squares = np.where(eligible, counts * size**2, -1)
        close = squares >= _NEARLY * squares.max()
        whole = close & (counts == self.groups.members.sum(axis=1))
        return int((whole if whole.any() else close).argmax())

    def _finding(self, group: int, estimates: Estimates, left: Flags) -> Finding:
        members = self.groups.members[[group]].toarray()[0] > 0
        cases, levels = members & left, self.groups.levels[group]
        name = spelled(levels) or "everything"
        if (cases != members & self.judged).any():
            name = f"the rest of {name}" if levels else "everything else"
        change, count = _change(name, estimates, group, self.unit), len({*self.groups.cells[cases]})
        text = f"{change.text}, {plural(count, 'case')}"
        return Finding(replace(change, levels=levels, cases=count, text=text), cases, name)


def _is_proven(harm: Estimates, margin: Floats | float, risk: Floats | float) -> Flags:
    """It looks larger than the margin, and noise does not explain it."""
    return (harm.least() > margin) & (harm.least(risk) > 0)


def _change(name: str, estimates: Estimates, group: int, unit: Unit) -> Change:
    shown, suffix = unit
    size = shown(float(estimates.mean[group]))
    text, low, high = f"{name}: {_number(size, '+')}{suffix}", None, None
    if estimates.variance[group] > 0:
        ends = estimates.least(0.025)[group], estimates.most(0.025)[group]
        low, high = sorted(shown(float(end)) for end in ends)
        text += f" ({_range(low, high)}{suffix * (suffix == '%')})"
    return Change({}, 1, size, low, high, text)


def single(
    part: str, name: str, estimates: Estimates, unit: Unit, margin: float, method: str = ""
) -> Part:
    """The same rules, where there is only one case."""
    change, most = _change(name, estimates, 0, unit), estimates.most(_MISS_RISK)[0]
    worse, better = (_is_proven(e, margin, FALSE_ALARM_RISK)[0] for e in (estimates, -estimates))
    bound = abs(unit.shown(max(float(most), 0)))
    if worse:
        return Part(part, method, [change], not_ruled_out=bound)
    if not most < margin:
        doubts = [f"too noisy or too near the margin to call; {change.text}"]
        return Part(part, method, doubts=doubts, not_ruled_out=bound, undecided=[name])
    summary = "; ".join(filter(None, [change.text, method]))
    return Part(part, summary, improvements=[change] * int(better), not_ruled_out=bound)


def shares(groups: Groups, share: Floats, what: str) -> list[Change]:
    """Name where something happened, from the share of each case's trials that it happened to."""
    unit = Unit(lambda value: 100 * value, "%")
    judge = Judge(groups, lambda members: exact(members, share), unit, np.isfinite(share))
    changes = []
    for found, _, name in judge.regressions(np.where(groups.of_one_combination, 0, 0.25)):
        text = f"{name}: {found.size:.0f}% of trials {what}, {plural(found.cases, 'case')}"
        changes.append(replace(found, text=text))
    return changes


def _number(value: float, sign: str = "") -> str:
    digits = 0 if abs(value) >= 9.95 else 1
    return f"{round(value, digits) + 0:{sign}.{digits}f}".replace("-", "−")


def _range(low: float, high: float) -> str:
    if low > 0:
        return f"{_number(low)}–{_number(high)}"
    return f"{_number(low, '+')} to {_number(high, '+')}"
