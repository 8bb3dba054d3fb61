"""Judging one recording against another, by the gate's rules."""

import math
import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from trainlab.analysis.recording import PHASES, Recording
from trainlab.errors import differences, last_line
from trainlab.gate.judge.compare import described
from trainlab.gate.judge.estimates import Estimates, Floats, Floor, over_values
from trainlab.gate.judge.judging import PERCENT, Unit, single
from trainlab.gate.judge.quality import PERCENT_LOST, POINTS, as_ratios
from trainlab.gate.judge.verdict import Change, Comparison, Part, Rules
from trainlab.store.records import ACCURACY, Metric, deciding, share_metric
from trainlab.wording import listed, plural, short, three_digits

FEWEST_PAIRS = 3
_HARDWARE = ("device", "device_name", "cpu", "threads")
# The noise of one run's logarithm, which is assumed until the runs show their own.
_IN_TURNS, _APART, _MEMORY = (Floor(own, 0, weight=4) for own in (0.02, 0.05, 0.005))
_LOSS_NOISE, _SHARE_NOISE, _SCORE_NOISE = 0.05, 0.02, 0.04
_STRETCHES, _HICCUP = 10, 0.1
_SHARES = {"acc", "accuracy", "auc", "auroc", "f1", "precision", "recall", "iou", "miou", "dice"}
_HIGHER = {"r2", "bleu", "rouge", "reward", "return", "psnr", "ssim"}
_LOWER = {"loss", "nll", "error", "err", "mse", "rmse", "mae", "perplexity", "ppl", "wer", "bpc"}


def compare(base: Recording, new: Recording, rules: Rules, limit: str = "") -> Comparison:
    """`limit` says why no more runs were made."""
    pair, wanted = _Pair(base, new, rules), set(rules.only)
    parts = [pair.runs()]
    if len(pair.seeds):
        parts += pair.times() if "speed" in wanted else []
        parts += [pair.work()] if "speed" in wanted else []
        parts += [pair.memory()] if "memory" in wanted else []
        parts += pair.quality()
        parts += [pair.divergence()] if "divergence" in wanted else []
        parts += [pair.bits()] if "bits" in wanted else []
    if limit and not any(part.regressions for part in parts):
        for part in (part for part in parts if part.undecided_studies):
            part.doubts.append(f"{plural(len(pair.seeds), 'run')} of each side: {limit}")
    unlike = differences(*(deciding(each.environment) for each in (base, new)))
    return Comparison(described(base), described(new), unlike, {p.name: p for p in parts})


class _Pair:
    def __init__(self, base: Recording, new: Recording, rules: Rules) -> None:
        self._runs, self._rules = {"base": base, "new": new}, rules
        ended = [run.trials[run.trials.status != "error"].set_index("seed") for run in (base, new)]
        self.seeds = ended[0].index.intersection(ended[1].index)
        self._base, self._new = (each.loc[self.seeds] for each in ended)

    def runs(self) -> Part:
        doubts = [
            f"on the {side} side, {last_line(failed.message.iloc[0])}. Its output is in "
            f"{run.folder / failed.log.iloc[0]}"
            for side, run in self._runs.items()
            if len(failed := run.trials[run.trials.status == "error"])
        ]
        if not (doubts or len(self.seeds)):
            doubts = ["the sides share no seed"]
        return Part("runs", f"{plural(len(self.seeds), 'run')} on both sides", doubts=doubts)

    def times(self) -> list[Part]:
        if obstacle := self._obstacle():
            return [Part("speed", "not compared", doubts=[obstacle])]
        sittings = {*self._base.sitting.fillna(""), *self._new.sitting.fillna("")}
        how = next(iter(sittings)).partition(":")[0] if len(sittings) == 1 else ""
        floor = _IN_TURNS if how == "in turns" else _APART
        margin, parts = math.log1p(self._rules.speed_margin / 100), []
        for name, column in {"speed": "step_ms", "data": "data_ms"}.items():
            estimates = _mean(np.log1p(self._growth(column)), floor)
            if not how:  # each side's runs may share a slow spell
                variance = estimates.variance + 2 * _IN_TURNS.own**2
                estimates = Estimates(estimates.mean, variance, estimates.freedom, self._drift)
            title = "a step" if name == "speed" else "waiting for data, as a share of a step"
            parts.append(single(name, title, estimates, PERCENT, margin, how or "timed apart"))
        parts[0].notes.insert(0, self._where_it_went())
        if len(self.seeds) < FEWEST_PAIRS:
            why = f"it takes {FEWEST_PAIRS} runs of each side to show their noise"
            return [Part("speed", parts[0].summary, doubts=[why], undecided_studies=["script"])]
        return parts

    def _obstacle(self) -> str:
        hardware = ({key: r.environment[key] for key in _HARDWARE} for r in self._runs.values())
        if (unlike := differences(*hardware)) and not self._rules.across_hardware:
            return f"the hardware differs in {unlike}; to compare hardware, pass --across-hardware"
        if self._base.step_ms.isna().any() or self._new.step_ms.isna().any():
            return "the script ends within its warm-up; it takes at least 3 updates"
        if (self._base.updates != self._new.updates).any():
            counts = f"{self._base.updates.sum():,} and {self._new.updates.sum():,}"
            return f"the sides made {counts} updates, so their steps are not alike; give --steps"
        return ""

    @cached_property
    def _stretches(self) -> list[pd.DataFrame]:
        """Each side's milliseconds, by seed and by tenth of a run."""
        tables = []
        for run in self._runs.values():
            own = run.updates[~run.updates.warm_up & run.updates.seed.isin(self.seeds)]
            place = own.groupby("seed").cumcount() / own.groupby("seed").seed.transform("size")
            by = [own.seed, (place * _STRETCHES).astype(int)]
            tables.append(own[["step_ms", *PHASES]].groupby(by).sum())
        return tables

    def _growth(self, column: str) -> Floats:
        """For each pair of runs, as a share of the base's step. What the code costs comes back
        in the same stretch of every run. A hiccup of the machine does not, and is cut short."""
        base, new = self._stretches
        ratios = np.log1p((new[column] - base[column]) / base.step_ms).unstack()
        usual, steps = ratios.median(), base.step_ms.unstack()
        kept = np.expm1(ratios.clip(usual - _HICCUP, usual + _HICCUP, axis=1))
        weights = steps.clip(upper=2 * steps.median(), axis=1)
        return np.asarray((kept * weights).sum(axis=1) / weights.sum(axis=1))

    @property
    def _drift(self) -> float:
        base, new = (run.updates.yardstick_ms.median() for run in self._runs.values())
        return 0 if self._rules.across_hardware else math.log(new / base)

    def _where_it_went(self) -> str:
        def told(column: str) -> str:
            before, after = (
                three_digits(side[column].median()) for side in (self._base, self._new)
            )
            return f"{column.removesuffix('_ms')} {before} → {after}"

        moved = {phase: self._new[phase].median() - self._base[phase].median() for phase in PHASES}
        phases = sorted(moved, key=lambda phase: -abs(moved[phase]))
        return f"in ms, {told('step_ms')}; by the largest change: {', '.join(map(told, phases))}"

    def work(self) -> Part:
        base, new = (run.script.work for run in self._runs.values())
        if not (base and new):
            return Part("work", "no step could be counted", measured=False)
        names = {"operators": "operators", "flops": "arithmetic", "bytes": "bytes moved"}
        changes = [
            f"{title}: {short(base[key], 4)} → {short(new[key], 4)}"
            + (f" ({new[key] / base[key] - 1:+.1%})".replace("-", "−") if base[key] else "")
            for key, title in names.items()
            if base[key] != new[key]
        ]
        same = [title for key, title in names.items() if base[key] == new[key]]
        return Part("work", f"a step has the same {listed(same)}" if same else "", notes=changes)

    def memory(self) -> Part:
        if len({run.environment["device"] for run in self._runs.values()}) > 1:
            return Part("memory", "not compared", doubts=["the sides used other kinds of device"])
        growth = np.log(self._new.peak_bytes / self._base.peak_bytes).to_numpy(float)
        margin = math.log1p(self._rules.memory_margin / 100)
        return single("memory", "the peak", _mean(growth, _MEMORY), PERCENT, margin)

    def quality(self) -> Iterator[Part]:
        rules = self._rules
        base, new = (run.scores.reindex(self.seeds) for run in self._runs.values())
        named = [*rules.higher, *rules.lower]
        logged = named or list(dict.fromkeys([*base, *new]))
        if not logged and "loss" in rules.only:
            margin = math.log1p(rules.loss_margin / 100)
            losses = self._base.train_loss, self._new.train_loss
            yield self._scores("loss", "the training loss", losses, Metric(name=""), margin)
        for name in logged if {"metric", "accuracy", "loss"} & set(rules.only) else ():
            part = f"metric {name}"
            if name not in base or name not in new:
                yield Part(part, "not compared", doubts=["it was not given on both sides"])
            elif not (metric := _metric(name, rules, pd.concat([base[name], new[name]]))):
                why = "which way is better? Name the metrics to judge with --higher and --lower"
                yield Part(part, "not compared", doubts=[why])
            else:
                margin = rules.margin_of(ACCURACY if _has(name, {"acc", "accuracy"}) else metric)
                margin = rules.loss_margin if _has(name, {"loss"}) else margin
                yield self._of_metric(part, metric, (base[name], new[name]), margin / 100)

    def _of_metric(
        self, part: str, metric: Metric, sides: tuple[pd.Series, pd.Series], margin: float
    ) -> Part:
        if metric.relative:
            margin = (
                -math.log1p(-min(margin, 0.99)) if metric.higher_is_better else math.log1p(margin)
            )
        elif max(side.max() for side in sides) > 1:  # it is in percent
            sides = sides[0] / 100, sides[1] / 100
        return self._scores(part, metric.name, sides, metric, margin)

    def _scores(
        self,
        part: str,
        title: str,
        sides: tuple[pd.Series, pd.Series],
        metric: Metric,
        margin: float,
    ) -> Part:
        # A script that sets its own seed gives one result, however often it runs.
        pairs = pd.concat(sides, axis=1)
        pairs = pairs if self._is_seeded_by_us else pairs.drop_duplicates()
        base, new = pairs.to_numpy(float).T[:, None]
        if not (np.isfinite(base).all() and np.isfinite(new).all()):
            return Part(part, "not compared", doubts=[f"{title} is missing or not finite in a run"])
        together = (base == new) & (self._same_losses or metric.relative)
        if together.all():
            return Part(part, f"{title} is the same on both sides, so nothing is lost")
        unit: Unit = POINTS
        noise = _SHARE_NOISE
        if metric.relative:
            base, new = as_ratios(base, new, least=1e-30)
            unit = PERCENT_LOST if metric.higher_is_better else PERCENT
            noise = _SCORE_NOISE if metric.name else _LOSS_NOISE
        harm = -metric.sign * (new - base)[0]
        parted = np.abs(harm) > 1e-4 if metric.relative else ~together[0]
        estimates = _mean(harm, Floor(noise, 0, weight=4), parted.sum())
        found = single(part, title, estimates, unit, margin, f"on {plural(len(harm), 'seed')}")
        if found.doubts and len(harm) == 1 < len(self.seeds):
            found.doubts.append("every run gives the same result; pass the script `{seed}`")
            found.undecided_studies.clear()
        return found

    @property
    def _is_seeded_by_us(self) -> bool:
        """And takes that seed, as its losses show."""
        return bool(self._base.train_loss.is_unique and self._new.train_loss.is_unique)

    def divergence(self) -> Part:
        before, after = (side.status == "diverged" for side in (self._base, self._new))
        summary = f"{before.sum()} diverged in the base and {after.sum()} now"
        if not (newly := after & ~before).any():
            return Part("divergence", summary)
        text = f"the loss stops being finite in {plural(newly.sum(), 'run')}"
        return Part("divergence", summary, [Change({}, 1, 100 * newly.mean(), None, None, text)])

    @cached_property
    def _losses(self) -> pd.DataFrame:
        base, new = (run.updates[["seed", "update", "loss"]] for run in self._runs.values())
        both = base.merge(new, "outer", ["seed", "update"], suffixes=("_base", ""))
        return both[both.seed.isin(self.seeds)]

    @property
    def _same_losses(self) -> bool:
        return bool(
            self._losses.loss.notna().any() and self._losses.loss.equals(self._losses.loss_base)
        )

    def bits(self) -> Part:
        losses = self._losses
        if self._same_losses:
            return Part("bits", f"the same loss in all {plural(len(losses), 'update')}")
        changed = losses[losses.loss.fillna(math.inf) != losses.loss_base.fillna(math.inf)]
        if changed.empty:
            doubts = ["no loss was seen"] * self._rules.fail_on_bits
            return Part("bits", "no loss was seen", doubts=doubts, measured=False)
        text = f"the losses differ from update {changed['update'].min():,} on"
        change = Change({}, 1, 100 * len(changed) / len(losses), None, None, text)
        return Part("bits", text, [change] * self._rules.fail_on_bits)


def _mean(values: Floats, floor: Floor, noisy: int | None = None) -> Estimates:
    count = np.array([len(values) if noisy is None else noisy], float)
    return over_values(csr_array(np.ones((1, 1))), values[None], floor, count)


def _has(name: str, words: set[str]) -> bool:
    return not words.isdisjoint(re.split(r"[^a-z0-9]+", name.lower()))


def _metric(name: str, rules: Rules, values: pd.Series) -> Metric | None:
    """Its direction is what the user says, or else what the usual words in its name mean."""
    higher, lower = _has(name, _SHARES | _HIGHER), _has(name, _LOWER)
    if name in (*rules.higher, *rules.lower):
        higher, lower = name in rules.higher, name in rules.lower
    if higher == lower:
        return None
    if higher and _has(name, _SHARES) and values.between(0, 100).all():
        return share_metric(name)
    return Metric(name=name, higher_is_better=higher)
