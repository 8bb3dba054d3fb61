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


class Wrapping(Sharp):
    def __init__(self, params, base_optimizer, **keywords):
        self.base = base_optimizer(params, **keywords)
        super().__init__(self.base.param_groups)

    def step(self, closure=None):
        self.base.step()


class OwnRate(torch.optim.SGD):
    def __init__(self, params):
        super().__init__(params, lr=0.1)


class Curved(torch.optim.SGD):
    """As AdaHessian, it differentiates the gradients. Without their graph it says nothing."""

    def step(self, closure=None):
        weights = self.param_groups[0]["params"]
        if weights[0].grad.requires_grad:
            bends = torch.autograd.grad(sum(w.grad.sum() for w in weights), weights)
            for weight, bend in zip(weights, bends, strict=True):
                weight.grad = weight.grad.detach() / (1 + bend.abs())
        super().step()


class SometimesCurved(Curved):
    steps = 0

    def step(self, closure=None):
        self.steps += 1
        (Curved if self.steps % 10 == 0 else torch.optim.SGD).step(self)


class Searching(torch.optim.SGD):
    """As a line search, it wants the loss alone."""

    def step(self, closure):
        closure().backward()
        super().step()


def two(parameters, lr=0.02):
    return [torch.optim.SGD(parameters[:2], lr, momentum=0.9), torch.optim.Adam(parameters[2:], lr)]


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
    optimizers = [Keywords, by_shape, "torch.optim:Adam", "adam"]
    results = run(tmp_path, optimizer=optimizers, lr="tune", search_trials=7)
    assert list(results.tuning.usual_lr) == [0.01, 0.02, 0.001, 0.001]
    tried = results.trials[results.trials.phase == "tune"].groupby("optimizer").lr.agg(list)
    assert tried["torch.optim:Adam"] == tried["adam"]
    assert {0.0002, 0.002, 0.02, 0.2, 2} <= set(tried.filter(like="by_shape").iloc[0])


def test_its_fault_has_its_own_traceback_and_the_others_finish(tmp_path):
    results = run(tmp_path, optimizer=[Faulty, "adam"])
    assert list(results.trials.status) == ["error", "ok"]
    assert "return self.no_such_thing" in results.errors[0]


def test_they_can_be_timed(tmp_path):
    lbfgs = {"name": "torch.optim:LBFGS", "max_iter": 2}
    assert list(bench(tmp_path, optimizer=[lbfgs, Sharp, Averaged]).timings.status) == ["ok"] * 3


@pytest.mark.parametrize(
    ("level", "build", "graph"),
    [
        (two, lambda weights: two(weights, 0.01), False),
        (Curved, lambda weights: [Curved(weights, 0.01)], True),
        (SometimesCurved, lambda weights: [SometimesCurved(weights, 0.01)], True),
        (Searching, lambda weights: [torch.optim.SGD(weights, 0.01)], False),
        ([OwnRate, "adam"], lambda weights: [OwnRate(weights)], False),
        *(
            (
                {"name": Wrapping, "base_optimizer": base},
                lambda w: [torch.optim.Adam(w, 0.01)],
                False,
            )
            for base in (torch.optim.Adam, "torch.optim:Adam")
        ),
    ],
    ids=[
        "several",
        "second order",
        "every tenth",
        "own backward",
        "own rate",
        "a class",
        "a class by name",
    ],
)
@pytest.mark.filterwarnings("ignore:Using backward")
def test_other_kinds_get_the_bits_of_their_loops_too(level, build, graph):
    cell = cells(optimizer=level, activation="tanh")[0]
    network = cell.recipe.network(cell.source, 0)
    optimizers = build(list(network.parameters()))
    for x, y in cell.recipe.feed(cell.source, CPU).training(0, 1):
        network.zero_grad()
        cross_entropy(network(x), y).backward(create_graph=graph)
        for optimizer in optimizers:
            optimizer.step()
    weights = execute(pack([cell]))[0].weights
    for name, expected in network.state_dict().items():
        assert torch.equal(torch.from_numpy(weights[name]), expected), name


def test_one_without_a_rate_is_not_tuned_and_a_wrapper_is_around_its_bases(tmp_path):
    wrapper = {"name": Wrapping, "base_optimizer": torch.optim.RMSprop}
    results = bench(
        tmp_path, workers=1, optimizer=[OwnRate, wrapper, two], lr="tune", search_trials=5
    )
    assert list(results.timings.status) == ["ok"] * 3
    assert list(results.tuning.usual_lr) == [0.01, 0.02]
    assert "takes no lr" in results.notes.note[0]
    assert len(results.versus(wrapper, OwnRate)) == 1


def with_scheduler(parameters, lr=0.1):
    optimizer = torch.optim.SGD(parameters, lr)
    return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": OwnRate}, "takes no lr; leave lr out"),
        ({"optimizer": Searching, "clip": 1}, "cannot be clipped"),
        ({"optimizer": lambda w, lr: [torch.optim.LBFGS(w), *two(w)]}, "one needs a closure"),
        ({"optimizer": with_scheduler}, "gives a StepLR, which is no optimizer"),
    ],
)
def test_a_setting_that_could_not_act_is_refused(tmp_path, settings, message):
    with pytest.raises(TrainlabError, match=message):
        run(tmp_path, **settings)


def test_a_rate_among_its_options_is_refused():
    with pytest.raises(TrainlabError, match="lr is a setting of the study"):
        cells(optimizer={"name": "torch.optim:SGD", "lr": 0.1})
