"""Optimizers of every calling convention, against loops written out for each."""

import pytest
import torch
from helpers import CPU, bench, cells, pack, run
from torch.nn.functional import cross_entropy

from trainlab import TrainlabError
from trainlab.engines.execute import execute
from trainlab.engines.reference import ReferenceLearner

pytestmark = pytest.mark.usefixtures("pinned_switches")


class Sharp(torch.optim.SGD):
    """As SAM: it starts from gradients, and asks for them again a little uphill."""

    @torch.no_grad()
    def step(self, closure=None):
        assert closure is not None
        weights = [w for w in self.param_groups[0]["params"] if w.grad is not None]
        moves = [0.05 * w.grad for w in weights]
        for weight, move in zip(weights, moves, strict=True):
            weight += move
        closure()
        for weight, move in zip(weights, moves, strict=True):
            weight -= move
        super().step()


class Lenient(Sharp):
    def step(self, closure=None):
        return super().step(closure) if closure else torch.optim.SGD.step(self)


class Passing(torch.optim.LBFGS):
    def step(self, *arguments, **keywords):
        return super().step(*arguments, **keywords)


class Averaged(torch.optim.SGD):
    """As a schedule-free one: it trains at one point and is evaluated at another."""

    in_training = False

    def step(self, closure=None):
        assert self.in_training
        super().step()

    @torch.no_grad()
    def train(self, training=True):
        if self.state.get("stepped") is not None or not training:
            self.state["stepped"] = {}
            for weight in self.param_groups[0]["params"]:
                weight *= 2 if training else 0.5
        self.in_training = training

    def eval(self):
        self.train(False)


def by_shape(model, lr=0.02):
    matrices, rest = ([w for w in model.parameters() if (w.ndim > 1) == m] for m in (True, False))
    return torch.optim.SGD([{"params": matrices}, {"params": rest, "lr": lr / 10}], lr)


def first_layer_only(named_parameters, lr=0.02):
    return torch.optim.SGD([w for name, w in named_parameters if "linear1" in name], lr)


class Keywords(torch.optim.RMSprop):
    def __init__(self, params, **keywords):
        super().__init__(params, **keywords)


class Faulty(torch.optim.SGD):
    def step(self, closure=None):
        return self.no_such_thing


def trained_by_hand(cell, build, step):
    network = cell.recipe.network(cell.source, 0)
    optimizer = build(network)
    for batch in cell.recipe.feed(cell.source, CPU).training(0, 1):

        @torch.enable_grad()
        def closure(batch=batch):
            optimizer.zero_grad()
            loss = cross_entropy(network(batch.x), batch.y)
            loss.backward()
            return loss

        step(optimizer, closure)
    return network


@pytest.mark.parametrize(
    ("level", "build", "step"),
    [
        (
            {"name": "torch.optim:LBFGS", "max_iter": 3},
            lambda net: torch.optim.LBFGS(net.parameters(), 0.01, max_iter=3),
            lambda optimizer, closure: optimizer.step(closure),
        ),
        (
            Sharp,
            lambda net: Sharp(net.parameters(), 0.01),
            lambda optimizer, closure: (closure(), optimizer.step(closure)),
        ),
        (
            by_shape,
            lambda net: by_shape(net, 0.01),
            lambda optimizer, closure: optimizer.step(closure),
        ),
        (
            first_layer_only,
            lambda net: torch.optim.SGD(net.linear1.parameters(), 0.01),
            lambda optimizer, closure: optimizer.step(closure),
        ),
    ],
    ids=["closure", "gradients and closure", "groups", "names"],
)
def test_the_same_bits_as_a_loop_written_for_it(level, build, step):
    (cell,) = cells(optimizer=level)
    weights = execute(pack([cell]))[0].weights
    for name, expected in trained_by_hand(cell, build, step).state_dict().items():
        assert torch.equal(torch.from_numpy(weights[name]), expected), name


@pytest.mark.parametrize(
    ("level", "passes"),
    [
        ("torch.optim:Adam", 1),
        ({"name": "torch.optim:LBFGS", "max_iter": 1}, 1),
        ({"name": Passing, "max_iter": 1}, 1),
        (Sharp, 2),
        (Lenient, 2),
    ],
)
def test_a_step_makes_no_spare_pass_and_counts_its_batch_once(level, passes):
    (cell,) = cells(optimizer=level, norm="batch")
    learner, seen = ReferenceLearner(pack([cell])), []
    learner.network.register_forward_hook(lambda *_: seen.append(None))
    learner.update(next(cell.recipe.feed(cell.source, CPU).training(0, 1)))
    assert len(seen) == passes
    assert learner.network.norm1.num_batches_tracked == 1


def test_an_optimizer_with_modes_is_evaluated_and_stored_in_its_evaluation_mode():
    moded, plain = (
        execute(pack(cells(optimizer=o, epochs=2)))[0] for o in (Averaged, "torch.optim:SGD")
    )
    assert moded.record.scores["train_loss"] == plain.record.scores["train_loss"]
    assert (2 * moded.weights["output.weight"] == plain.weights["output.weight"]).all()
    assert moded.record.scores["test_loss"] != plain.record.scores["test_loss"]


def test_batch_norms_statistics_follow_the_evaluated_weights():
    settings = {"norm": "batch", "batch_size": 64}
    moded, plain = (
        execute(pack(cells(optimizer=o, **settings)))[0] for o in (Averaged, "torch.optim:SGD")
    )
    ratio = moded.weights["norm1.running_var"] / plain.weights["norm1.running_var"]
    assert ratio == pytest.approx(0.25, rel=0.1)


def test_a_schedule_scales_each_groups_own_rate():
    learner = ReferenceLearner(pack(cells(optimizer=by_shape)))
    learner.stepper.scale_rates(0.5)
    assert [group["lr"] for group in learner.optimizer.param_groups] == [0.005, 0.0005]


def test_the_search_centres_on_its_own_default_with_adams_budget(tmp_path):
    results = run(tmp_path, optimizer=[Keywords, by_shape, "torch.optim:Adam", "adam"], lr="tune")
    assert list(results.tuning.usual_lr) == [0.01, 0.02, 0.001, 0.001]
    tried = results.trials[results.trials.phase == "tune"].groupby("optimizer").lr.agg(list)
    assert tried["torch.optim:Adam"] == tried["adam"]
    assert {0.002, 0.00632, 0.02, 0.0632, 0.2} <= set(tried.filter(like="by_shape").iloc[0])


def test_its_fault_has_its_own_traceback_and_the_others_finish(tmp_path):
    results = run(tmp_path, optimizer=[Faulty, "adam"])
    assert list(results.trials.status) == ["error", "ok"]
    assert "return self.no_such_thing" in results.errors[0]


def test_they_can_be_timed(tmp_path):
    lbfgs = {"name": "torch.optim:LBFGS", "max_iter": 2}
    assert list(bench(tmp_path, optimizer=[lbfgs, Sharp, Averaged]).timings.status) == ["ok"] * 3


def test_a_rate_among_its_options_is_refused():
    with pytest.raises(TrainlabError, match="lr is a setting of the study"):
        cells(optimizer={"name": "torch.optim:SGD", "lr": 0.1})
