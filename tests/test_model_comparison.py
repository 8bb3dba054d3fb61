"""A study whose only axis is the model gets one sentence and one table."""

import numpy as np
import pytest
from helpers import plan, study
from made_up import found, timed, trained

from trainlab.reporting.document import Table
from trainlab.reporting.writing import run_blocks

MODELS = [{"name": "mlp", "depth": 2}, {"name": "mlp", "depth": 2, "width": 64}]


def compared(folder, *accuracies):
    manifest = plan(study(model=[*MODELS, {"name": "mlp", "depth": 3}], seeds=[0, 1, 2])).manifest
    names = [cell.settings["model"] for cell in manifest.studies[0].cells]
    draws = np.random.default_rng(0)
    timed(folder, manifest, lambda settings, _: 3 - names.index(settings["model"]))
    return names, trained(
        folder, manifest, lambda s, _: accuracies[names.index(s["model"])] + draws.normal(0, 0.01)
    )


def test_what_cannot_be_separated_is_a_tie_and_costs_decide(tmp_path):
    (small, wide, deep), results = compared(tmp_path, 0.8, 0.8, 0.6)
    words = found(results)
    assert "A tie at this budget." in words
    assert f"cannot be told apart in accuracy, and {deep} is behind" in words
    assert f"{small} has the fewest parameters, and {wide} has the shortest training." in words

    table = next(block.rows for block in run_blocks(results) if isinstance(block, Table))
    assert list(table)[2:] == ["test % (95%)", "parameters", "training s", "peak MB"]
    assert list(table.standing) == ["tie", "tie", "behind"]
    seconds = dict(zip(table.model.str.strip("\x02"), table["training s"], strict=True))
    assert float(seconds[small]) == pytest.approx(15 * 0.003, rel=0.1)


def test_a_gap_that_only_the_validation_split_shows_is_a_tie(tmp_path):
    manifest, draws = plan(study(model=MODELS, seeds=[0, 1, 2])).manifest, np.random.default_rng(0)
    results = trained(
        tmp_path,
        manifest,
        lambda *_: draws.normal(0.8, 0.01),
        validation=lambda settings, _: [
            draws.normal(0.8 + 0.1 * ("64" in settings["model"]), 0.01)
        ],
    )
    board = results.leaderboard
    assert list(board.behind <= board.tie_margin) == [True, False]
    assert board.tied.all()
    assert "The 2 ranked models cannot be told apart" in found(results)


def test_so_it_is_in_any_other_study(tmp_path):
    axes = {"norm": ["none", "layer"], "optimizer": ["sgd", "adam"], "seeds": [0, 1, 2]}
    draws = np.random.default_rng(0)

    def lucky(settings, _):
        is_best = (settings["norm"], settings["optimizer"]) == ("layer", "adam")
        return [draws.normal(0.8 + 0.1 * is_best, 0.01)]

    manifest = plan(study(**axes)).manifest
    results = trained(tmp_path, manifest, lambda *_: draws.normal(0.8, 0.01), validation=lucky)
    assert results.leaderboard.tied.all()
    assert "larger than noise" not in found(results)


def test_two_seeds_confirm_a_gap_that_is_far_beyond_the_noise_of_the_best(tmp_path):
    axes = {"norm": ["none", "layer"], "optimizer": ["sgd", "momentum", "adam"], "seeds": [0, 1]}

    def accuracy(settings, seed):
        is_bad = (settings["norm"], settings["optimizer"]) == ("none", "sgd")
        return 0.8 - is_bad * (0.2 + 0.05 * seed)

    board = trained(tmp_path, plan(study(**axes)).manifest, accuracy).leaderboard
    assert list(board.tied) == [True] * 5 + [False]


def test_a_clear_winner_is_named(tmp_path):
    (_, wide, _), results = compared(tmp_path, 0.6, 0.8, 0.6)
    assert f"Best at this budget. {wide} leads by more than noise" in found(results)
