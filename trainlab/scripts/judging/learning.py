"""Judging what a script learned: its training loss, its own metrics, divergence and bits."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from trainlab.gate.judge.judging import PERCENT, single
from trainlab.gate.judge.quality import PERCENT_LOST, POINTS, as_ratios
from trainlab.gate.judge.verdict import Change, Part, Rules
from trainlab.scripts.judging.pairing import Pairing, mean_of
from trainlab.store.records import ACCURACY, Metric, share_metric
from trainlab.wording import plural

_RELATIVE_NOISE, _SHARE_NOISE = 0.05, 0.02  # of one seed's difference, once two runs have parted
_SAME = 1e-4  # closer than two trainings that have parted come by luck
_FIRST_UPDATES, _SAME_START = 5, 1e-5
_SHARES = {"acc", "accuracy", "auc", "auroc", "f1", "precision", "recall", "iou", "miou", "dice"}
_HIGHER = {"r2", "bleu", "rouge", "reward", "return", "psnr", "ssim"}
_LOWER = {"loss", "nll", "error", "err", "mse", "rmse", "mae", "perplexity", "ppl", "wer", "bpc"}


class Learning:
    def __init__(self, pairing: Pairing, rules: Rules) -> None:
        self._pairing, self._rules = pairing, rules
        base, new = (each[["seed", "update", "loss"]] for each in pairing.updates)
        self._losses = losses = base.merge(new, "outer", ["seed", "update"], suffixes=("_base", ""))
        self._same_bits = bool(losses.loss.notna().any() and losses.loss.equals(losses.loss_base))

    def parts(self) -> Iterator[Part]:
        pairing, rules = self._pairing, self._rules
        if "loss" in rules.only:
            losses = pairing.base.train_loss, pairing.new.train_loss
            yield self._scores("loss", Metric(name="the training loss"), losses, rules.loss_margin)
        if {"metric", "accuracy"} & {*rules.only}:
            yield from self._metrics()
        if "divergence" in rules.only:
            yield self._divergence()
        if "bits" in rules.only:
            yield self._bits()

    def _metrics(self) -> Iterator[Part]:
        rules = self._rules
        base, new = (run.scores.reindex(self._pairing.seeds) for run in self._pairing.recordings)
        for name in dict.fromkeys([*rules.higher, *rules.lower] or [*base, *new]):
            part = f"metric {name}"
            if name not in base or name not in new:
                yield Part(part, "not compared", doubts=["it was not given on both sides"])
            elif not (metric := _metric(name, rules, pd.concat([base[name], new[name]]))):
                why = "which way is better? Name the metrics to judge with --higher and --lower"
                yield Part(part, "not compared", doubts=[why])
            else:
                margin = rules.margin_of(ACCURACY if _has(name, {"acc", "accuracy"}) else metric)
                margin = rules.loss_margin if _has(name, {"loss"}) else margin
                whole = 100 if metric.percent and max(base[name].max(), new[name].max()) > 1 else 1
                yield self._scores(part, metric, (base[name] / whole, new[name] / whole), margin)

    def _scores(
        self, part: str, metric: Metric, sides: tuple[pd.Series, pd.Series], percent: float
    ) -> Part:
        if not np.isfinite(pd.concat(sides)).all():
            why = f"{metric.name} is missing or not finite in a run"
            return Part(part, "not compared", doubts=[why])
        if self._same_bits and sides[0].equals(sides[1]):
            return Part(part, f"{metric.name} is the same on both sides, so nothing is lost")
        means = (side.groupby(self._starts).mean().to_numpy(float)[None] for side in sides)
        (base, new), unit, margin, noise = means, POINTS, percent / 100, _SHARE_NOISE
        if metric.relative:
            (base, new), noise = as_ratios(base, new, least=1e-30), _RELATIVE_NOISE
            unit = PERCENT_LOST if metric.higher_is_better else PERCENT
            margin = abs(math.log1p(-metric.sign * min(margin, 0.99)))
        harms = -metric.sign * (new - base)[0]
        parted = self._has_parted.groupby(self._starts).any().to_numpy() | (abs(harms) > _SAME)
        estimates, seeds = mean_of(harms, noise, parted.sum()), plural(len(harms), "seed")
        found = single(part, metric.name, estimates, unit, margin, f"on {seeds}")
        if found.doubts and len(harms) == 1 < len(sides[0]):
            why = "every run starts alike; give the script `{seed}` as its seed"
            return replace(found, doubts=[*found.doubts, why], undecided=[])
        return found

    @cached_property
    def _starts(self) -> pd.Series:
        """A number for each run. Those of a script that sets its own seed share one, and count as
        one seed, also where its kernels are not deterministic."""
        first = self._losses[self._losses["update"] <= _FIRST_UPDATES].groupby("seed").loss_base
        starts = first.mean().fillna(0).sort_values()
        return (starts.diff() > _SAME_START * starts.abs()).cumsum()

    @property
    def _has_parted(self) -> pd.Series:
        base, new = self._pairing.base.train_loss, self._pairing.new.train_loss
        return ~((new - base).abs() <= _SAME * base.abs())

    def _divergence(self) -> Part:
        before, after = (s.status == "diverged" for s in (self._pairing.base, self._pairing.new))
        summary = f"{before.sum()} diverged in the base and {after.sum()} now"
        if not (newly := after & ~before).any():
            return Part("divergence", summary)
        text = f"the loss stops being finite in {plural(newly.sum(), 'run')}"
        return Part("divergence", summary, [Change({}, 1, 100 * newly.mean(), None, None, text)])

    def _bits(self) -> Part:
        losses, strict = self._losses, self._rules.fail_on_bits
        changed = losses[losses.loss.fillna(math.inf) != losses.loss_base.fillna(math.inf)]
        texts = [f"the losses differ from update {changed['update'].min():,} on"][: len(changed)]
        if text := "; ".join([*texts, *self._first_checksum_that_differs()]):
            change = Change({}, 1, 100 * len(changed) / len(losses), None, None, text)
            return Part("bits", "", [change]) if strict else Part("bits", text)
        if self._same_bits:
            return Part("bits", f"the same loss in all {plural(len(losses), 'update')}")
        return Part(
            "bits", "no loss was seen", doubts=["so they may differ"] * strict, measured=False
        )

    def _first_checksum_that_differs(self) -> list[str]:
        base, new = (
            run.checksums.set_index(["update", "seed"]) for run in self._pairing.recordings
        )
        base, new = base.align(new, join="inner")
        differs = (base != new).groupby("update").any().stack()
        return [
            f"the first checksum to differ is that of the {name.replace('_', ' ')}, in update {n:,}"
            for n, name in differs[differs].index[:1]
        ]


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
