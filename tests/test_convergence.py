"""Whether the leaders are still improving, on curves whose truth is known."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import REGRESSION, plan, study
from made_up import found, trained
from rich.console import Console

from trainlab.analysis import convergence
from trainlab.analysis.overview import Overview
from trainlab.reporting.budgets import progress
from trainlab.reporting.document import spans
from trainlab.reporting.terminal import summary
from trainlab.store.records import ACCURACY

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("many_small_tables")]


def made_up(folder, curve, **settings):
    """`curve(epoch, epochs)` is the true score."""
    draws = np.random.default_rng(0)
    settings = {"norm": ["none", "batch"], "epochs": 20, "seeds": [0, 1, 2]} | settings

    def validation(own, seed):
        epochs = own["epochs"]
        return [curve(n + 1, epochs) + draws.normal(0, 0.0005) for n in range(epochs)]

    return trained(folder, plan(study(**settings)).manifest, lambda *_: 0.2, validation=validation)


def rising(epoch, epochs):
    return 0.3 + epoch / 100


def flat(epoch, epochs):
    return 0.3 + min(epoch, 8) / 100


@pytest.mark.parametrize(
    ("curve", "settings", "words"),
    [
        (rising, {}, "Still improving. The best gains 5.0 points"),
        (lambda n, _: 0.25 - n / 200, REGRESSION, "Still improving. The best gains 0.02"),
        (flat, {}, "Levelled off."),
        (lambda n, _: 0.6 - n / 100, {}, "Levelled off. The best loses 5.0 points"),
        (rising, {"seeds": [0]}, "Cannot tell. The best gains 5.0 points on"),
        (rising, {"epochs": 1}, "Cannot tell. One epoch gives no curve. Try epochs = [1, 2]."),
        (rising, {"schedule": "cosine"}, "may come from the decaying rate"),
        (flat, {"schedule": "cosine"}, "flattens any curve. Try epochs = [20, 40]."),
    ],
)
def test_the_end_of_the_curve_decides(tmp_path, curve, settings, words):
    results = made_up(tmp_path, curve, **settings)
    (said,) = progress(Overview(results, results.studies[0]))
    assert words in "".join(part for _, part in spans(said))


@pytest.mark.parametrize(("per_epoch", "verdict"), [(0.01, "still improving"), (0, "levelled off")])
def test_a_budget_half_as_long_sees_through_a_schedule(tmp_path, per_epoch, verdict):
    def flattened(epoch, epochs):
        return 0.3 + per_epoch * epochs * min(1, 3 * epoch / epochs)

    table = made_up(tmp_path, flattened, schedule="cosine", epochs=[10, 20]).convergence
    assert list(table.basis) == ["10 epochs", "curve"]
    assert list(table.verdict) == [verdict, "open"]


def test_the_terminal_and_the_report_both_warn(tmp_path):
    results, console = made_up(tmp_path, rising), Console(width=200)
    with console.capture() as shown:
        console.print(summary(results))
    for text in (shown.get(), found(results)):
        assert re.search(r"Still improving\..* from epochs 11–15 to 16–20\.", text)


def verdicts(gain, combinations, seeds, studies):
    """The noise of the last epoch is both in the ranking and in the gain."""
    draws, counts = np.random.default_rng(0), Counter()
    for _ in range(studies):
        before, after = draws.normal(0.5, 0.02, (2, combinations, seeds))
        ends, gains = pd.DataFrame(after), pd.DataFrame(after - before + gain)
        counts[convergence.judged(ACCURACY, ends, gains, flattened=False)["verdict"]] += 1
    return counts


def test_choosing_leaders_among_many_raises_no_false_alarm():
    assert verdicts(0, 1500, 3, studies=60)["still improving"] <= 4


def test_a_clear_gain_is_found_and_one_of_the_margin_is_seldom_called_level():
    assert verdicts(0.03, 100, 5, studies=30)["still improving"] >= 29
    assert verdicts(0.01, 100, 5, studies=40)["levelled off"] <= 3
