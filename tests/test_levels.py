import math

import pytest
import scipy.stats
import torch
from torch import nn

from trainlab.components.inits import INITS
from trainlab.components.norms import NORMS
from trainlab.components.schedules import SCHEDULES
from trainlab.engines.recipe import CATALOGS

TORCH_INITS = {
    "normal": nn.init.normal_,
    "wide_normal": lambda weight: nn.init.normal_(weight, std=10),
    "xavier": nn.init.xavier_normal_,
    "kaiming": nn.init.kaiming_normal_,
    "kaiming_uniform": nn.init.kaiming_uniform_,
    "orthogonal": nn.init.orthogonal_,
    "torch": lambda weight: nn.init.kaiming_uniform_(weight, a=math.sqrt(5)),
}


def initialised(name, layer=None, seed=0):
    model = nn.Sequential(layer or nn.Linear(300, 60)).double()
    INITS[name]().apply(model, seed)
    return model[0]


@pytest.mark.parametrize("make", [lambda: nn.Linear(300, 60), lambda: nn.Conv2d(10, 80, 5)])
@pytest.mark.parametrize("name", INITS)
def test_an_init_has_the_distribution_of_pytorchs_own(name, make):
    layer = initialised(name, make())
    torch.manual_seed(0)
    expected = TORCH_INITS[name](torch.empty_like(layer.weight))
    assert scipy.stats.ks_2samp(layer.weight.data.flatten(), expected.flatten()).pvalue > 0.001
    assert layer.weight.std().item() == pytest.approx(expected.std().item(), rel=0.02)
    assert layer.bias.any() == (name == "torch")


@pytest.mark.parametrize("name", sorted(set(INITS) - {"orthogonal"}))
def test_inits_share_their_draws_within_a_seed(name):
    def order(layer):
        return layer.weight.flatten().argsort()

    assert torch.equal(order(initialised(name)), order(initialised("normal")))
    assert not torch.equal(order(initialised(name, seed=1)), order(initialised("normal")))


@pytest.mark.parametrize("shape", [(30, 7), (7, 30)])
def test_orthogonal_has_unit_singular_values(shape):
    values = torch.linalg.svdvals(initialised("orthogonal", nn.Linear(*shape)).weight)
    assert values.tolist() == pytest.approx([1] * 7)


@pytest.mark.parametrize(
    ("channels", "dimensions", "groups"),
    [(16, 0, 4), (7, 0, 1), (100, 0, 25), (32, 1, 8), (64, 2, 32), (224, 2, 32)],
)
def test_default_groups_never_hold_a_single_value(channels, dimensions, groups):
    assert NORMS["group"]().build(channels, dimensions).num_groups == groups


@pytest.mark.parametrize(
    ("level", "scheduler", "per_epoch"),
    [
        (SCHEDULES["step"](milestones=[2, 4]), ("MultiStepLR", [2, 4], 0.1), True),
        (SCHEDULES["exponential"](), ("ExponentialLR", 0.95), True),
        (SCHEDULES["cosine"](), ("CosineAnnealingLR", 6 * 7), False),
    ],
)
def test_a_schedule_matches_pytorchs(level, scheduler, per_epoch):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = getattr(torch.optim.lr_scheduler, scheduler[0])(optimizer, *scheduler[1:])
    for step in range(6 * 7):
        assert level.factor(step / 7, epochs=6) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        if not per_epoch or step % 7 == 6:
            scheduler.step()


@pytest.mark.parametrize("setting", CATALOGS)
def test_every_level_describes_itself(setting):
    assert all(CATALOGS[setting][name].__doc__ for name in CATALOGS[setting])


def test_a_normal_init_of_any_spread_scales_the_same_draws():
    model = nn.Sequential(nn.Linear(300, 60)).double()
    INITS["normal"](std=0.1).apply(model, 0)
    torch.testing.assert_close(model[0].weight, 0.1 * initialised("normal").weight)
