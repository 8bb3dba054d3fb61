"""The settings `evaluations`, `target` and `search_seed`."""

import pytest
import torch
from helpers import run

from trainlab import TrainlabError


@pytest.mark.parametrize(
    ("engine", "more"),
    [
        ("compiled", {}),
        ("fused", {}),
        (
            "reference",
            {"model": {"name": "cnn", "channels": [2, 2], "hidden": [4, 4]}},
        ),  # with dropout
    ],
)
def test_an_evaluation_is_that_of_a_training_which_ends_there_and_changes_no_bit(
    tmp_path, engine, more
):
    """An epoch has 15 updates."""
    settings = {"engine": engine, "norm": "batch", **more}
    watched = run(tmp_path, steps=20, evaluations=4, **settings)
    assert list(watched.evaluations.step) == [5, 10, 15, 20]
    plain = [run(tmp_path, steps=steps, **settings).trials for steps in (10, 15, 20)]
    assert list(watched.evaluations.val_loss[1:]) == [each.val_loss[0] for each in plain]
    assert watched.trials.fingerprint[0] == plain[-1].fingerprint[0]


def test_the_way_to_a_studys_target_is_timed_within_epochs(tmp_path):
    results = run(tmp_path, steps=12, evaluations=12, metric="loss", target=2.25)
    first = results.evaluations.query("val_loss <= 2.25").step.min()
    assert (list(results.tradeoffs.updates_to_target), 1 < first < 12) == ([first], True)
    with pytest.raises(TrainlabError, match="give the accuracy as a fraction"):
        run(tmp_path, target=90)
    with pytest.raises(TrainlabError, match="validation split, which is empty"):
        run(tmp_path, evaluations=2, validation=0)


class Factorising(torch.optim.SGD):
    def step(self):
        self.made = getattr(self, "made", 0) + 1
        if self.made % 14 == 0:
            torch.linalg.svd(self.param_groups[0]["params"][0].grad)
        super().step()


def test_an_optimizer_that_raises_on_what_divergence_left_has_diverged(tmp_path):
    assert list(run(tmp_path, optimizer=Factorising, lr=1e20).trials.status) == ["diverged"]


def test_searches_with_other_seeds_share_only_the_usual_rate(tmp_path):
    runs = [run(tmp_path, lr="tune", search_trials=9, search_seed=seed) for seed in (1, 2)]
    one, other = (each.trials.query("phase == 'tune'") for each in runs)
    assert runs[0].tuning.usual_accuracy[0] == one.val_accuracy.iloc[0]
    assert {*one.lr[:5]} & {*other.lr[:5]} == {0.001}
    assert {*one.seed}.isdisjoint(other.seed)
