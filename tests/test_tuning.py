import math

import pytest
from helpers import assert_same_tables, run
from hypothesis import given
from hypothesis import strategies as st

from trainlab.engines import fused
from trainlab.engines.execute import execute
from trainlab.execution import dispatch
from trainlab.search import ladder


def tune(cost, usual=0.01):
    costs = {}
    while (search := ladder.Ladder(usual).proposal(costs)).pending:
        costs |= {lr: cost(lr) for lr in search.pending}
    return search.chosen, sorted(costs)


def test_the_first_ladder_spans_a_hundredfold_around_the_usual_rate():
    assert ladder.Ladder(0.01).proposal({}).pending == (0.001, 0.00316, 0.01, 0.0316, 0.1)


@given(st.integers(ladder.LOWEST_RUNG + 1, ladder.HIGHEST_RUNG - 1))
def test_it_finds_the_bottom_of_a_bowl_and_stops_one_rung_past_it(rung):
    best = 0.01 * 10 ** (rung / 2)
    chosen, tried = tune(lambda lr: 1 + math.log10(lr / best) ** 2)
    assert chosen == pytest.approx(best, rel=0.01)
    assert tried[0] < chosen < tried[-1]
    assert len(tried) == max(5, abs(rung) + 4)


@pytest.mark.parametrize(("cost", "bound"), [(lambda lr: lr, 1e-10), (lambda lr: 1 / lr, 100)])
def test_it_stops_at_the_stated_bounds(cost, bound):
    assert tune(cost)[0] == bound


def test_an_edge_that_barely_wins_does_not_widen():
    chosen, tried = tune(lambda lr: 2.3 - lr / 1000)
    assert (chosen, len(tried)) == (0.1, 5)


def test_a_tie_goes_to_the_usual_rate():
    assert tune(lambda lr: 2.3)[0] == 0.01


def test_it_goes_down_while_every_rate_diverges():
    assert tune(lambda lr: math.inf if lr > 2e-7 else 2 - lr * 1e6)[0] == 1e-7
    assert tune(lambda lr: math.inf)[0] == 1e-10


def test_a_lucky_survivor_among_diverging_rates_does_not_end_the_search():
    assert tune(lambda lr: {0.01: 2.3, 1e-5: 2.1, 3.16e-5: 2.0}.get(lr, math.inf))[0] == 3.16e-5


@pytest.mark.parametrize(
    ("tune_on", "metric"), [("loss", "val_loss"), ("accuracy", "val_accuracy")]
)
def test_each_combination_gets_its_best_rate_on_validation(tmp_path, tune_on, metric):
    settings = {"optimizer": ["sgd", "adagrad", "adam"], "init": ["kaiming", "wide_normal"]}
    results = run(tmp_path, lr="tune", tune_on=tune_on, seeds=[0, 1], **settings)
    tried = results.trials.query("phase == 'tune'")
    final = results.trials.query("phase == 'final'")

    assert not set(tried.seed) & set(final.seed)
    assert tried[["test_loss", "test_accuracy"]].isna().all(axis=None)
    assert tried.groupby("cell").size().max() > 5
    assert results.cells.lr.nunique() > 2
    for cell in results.cells.itertuples():
        scores = tried[tried.cell == cell.cell].set_index("lr")[metric]
        assert scores[cell.lr] == (scores.min() if tune_on == "loss" else scores.max())
        assert cell.lr_on_edge == (cell.lr in (scores.index.min(), scores.index.max()))
        assert list(final[final.cell == cell.cell].lr) == [cell.lr, cell.lr]


def test_rates_tried_ahead_save_rounds_and_leave_no_trace(tmp_path, monkeypatch):
    settings = {"model": "mlp", "init": ["normal", "xavier"], "activation": "identity"}
    settings |= {"optimizer": ["sgd", "adagrad"], "lr": "tune", "batch_size": 64, "engine": "fused"}
    packs = []
    monkeypatch.setattr(dispatch, "execute", lambda pack: packs.append(pack) or execute(pack))
    ahead, rounds = run(tmp_path / "ahead", **settings), len(packs)
    assert sum(len(pack.trials) for pack in packs) > len(ahead.trials)
    monkeypatch.setattr(fused.FusedEngine, "nearly_free", lambda *_: 0)
    assert_same_tables(ahead, run(tmp_path / "in turn", **settings))
    assert rounds < len(packs) - rounds


def test_a_list_of_rates_is_an_axis_and_is_not_tuned(tmp_path):
    results = run(tmp_path, lr=[0.01, 0.001])
    assert list(results.cells.lr) == [0.01, 0.001]
    assert set(results.trials.phase) == {"final"}
