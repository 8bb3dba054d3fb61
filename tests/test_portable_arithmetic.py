"""What the host computes for a trial, against exact arithmetic, and under other kernels."""

import decimal
import hashlib
import math
import statistics
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mnist1d.data import get_dataset_args, make_dataset

from trainlab.components.schedules import SCHEDULES
from trainlab.data.splits import Split, Splits
from trainlab.runtime import portable
from trainlab.runtime.seeding import seeded
from trainlab.tasks.classification import Classification
from trainlab.tasks.losses import LOSSES
from trainlab.tasks.metrics import METRICS
from trainlab.tasks.regression import Regression
from trainlab.tasks.scoring import Objective, Score, split_scores

SEEDS = st.integers(0, 999)


@given(SEEDS, st.integers(1, 300), st.sampled_from([0, 1.7e9]))
def test_sums_and_moments_are_near_the_exact_ones_and_alike_for_tensors(seed, rows, offset):
    values = np.random.default_rng(seed).uniform(1, 9, (rows, 2)) + offset
    before = values.copy()
    columns = [list(map(Fraction, column)) for column in values.T]
    pairs = {portable.total: sum, portable.mean: statistics.mean}
    for ours, exact in (pairs | {portable.variance: statistics.pvariance}).items():
        expected = [float(exact(column)) for column in columns]
        assert ours(values).tolist() == pytest.approx(expected, rel=2e-15, abs=0)
        assert ours(torch.from_numpy(values)).tolist() == ours(values).tolist()
    assert (values == before).all()


@given(st.floats(-1e9, 1e9), st.integers(1, 99))
def test_equal_values_have_no_variance(value, rows):
    assert portable.variance(np.full(rows, value)) == 0


@given(SEEDS)
def test_functions_give_the_float_nearest_to_the_true_value(seed):
    draws = np.random.default_rng(seed)
    with mpmath.workprec(200), decimal.localcontext(prec=3, traps=[decimal.FloatOperation]):
        for x in [0, math.pi, *draws.uniform(-math.pi, math.pi, 20).tolist()]:
            assert portable.cos(x) == float(mpmath.cos(x))
            assert portable.exp(9 * x) == float(mpmath.exp(9 * x))
        gamma, epochs, rung = draws.uniform(0.5, 1), int(draws.integers(200)), seed % 25 - 16
        assert portable.power(gamma, epochs) == float(Fraction(gamma) ** epochs)
        assert portable.power(10, rung / 2) == float(mpmath.sqrt(10) ** rung)


def test_functions_at_their_ends():
    assert [portable.exp(x) for x in (710, 1e300, math.inf, -1e300)] == [math.inf] * 3 + [0]
    assert math.isnan(portable.exp(math.nan))
    assert (portable.power(0.1, 10**6), portable.power(1.0, 10**6)) == (0, 1)
    assert portable.cos(math.pi / 2) == pytest.approx(math.cos(math.pi / 2), abs=2**-75)


def statistics_of(x):
    split = Split(torch.from_numpy(x), torch.zeros(len(x)))
    return Splits(split, split, split).channel_statistics


@given(SEEDS, st.sampled_from([(1, 2), (1025, 3), (1100, 1, 3), (7, 3, 5, 2)]), st.booleans())
def test_each_channels_statistics(seed, shape, pixels):
    x = np.random.default_rng(seed).uniform(0, 256, shape)
    x = x.astype(np.uint8) if pixels else x
    before, (mean, std) = x.copy(), statistics_of(x)
    channels = x.swapaxes(0, 1).reshape(shape[1], -1).tolist()
    assert mean.shape == std.shape == (shape[1], *[1] * (len(shape) - 2))
    expected = [statistics.fmean(each) for each in channels]
    assert mean.flatten().tolist() == pytest.approx(expected, rel=1e-15, abs=0)
    expected = [statistics.pstdev(each) or 1 for each in channels]
    assert std.flatten().tolist() == pytest.approx(expected, rel=1e-15, abs=0)
    assert (x == before).all()


def scores(task, name, output, y, **options):
    objective = Objective(task, LOSSES[task.losses[0]](), METRICS[name]())
    score = Score(torch.ones(1), torch.ones(1), len(y), output[None])
    return split_scores(objective, [(score, y)], **options)[0]


@pytest.mark.parametrize(("name", "expected"), [("perplexity", 4), ("auc", 0.5), ("f1", 1)])
def test_an_engine_can_give_its_own_log_softmax(name, expected):
    def uniform(logits):
        assert (logits.dtype, logits.shape) == (torch.float64, (4, 4))
        return torch.full_like(logits, -math.log(4))

    right = Classification(outputs=4), name, torch.eye(4), torch.arange(4)
    assert scores(*right, log_softmax=uniform)[name] == pytest.approx(expected)


def test_a_constant_target_has_no_r2():
    y = torch.full((7, 1), 0.1, dtype=torch.float64)
    assert "r2" not in scores(Regression.fitted([y], 0, standardise=True), "r2", y + 1, y)


def digests():
    """Of all that the host computes, from inputs that are made of integers alone."""
    x = np.random.RandomState(0).randint(-(2**30), 0, (2500, 37)) / 3e8
    table, y = torch.from_numpy(x), torch.arange(len(x)) % 37
    numbers, classes = Regression.fitted([table], 0, standardise=True), Classification(outputs=37)
    found = {
        "channels": [
            [each.tolist() for each in statistics_of(values)]
            for values in (x, x.reshape(100, 5, -1))
        ],
        "targets": [numbers.shift, numbers.scale],
        "schedules": [
            SCHEDULES[s]().factors(range(5000), 5000, 5) for s in ("cosine", "exponential")
        ],
        "metrics": [
            *(scores(numbers, name, table.flip(0), table)[name] for name in ("mae", "r2")),
            *(
                scores(classes, name, table, y, log_softmax=lambda logits: logits)[name]
                for name in ("balanced_accuracy", "f1", "auc", "perplexity")
            ),
        ],
    }
    return {name: hashlib.sha256(repr(v).encode()).hexdigest()[:8] for name, v in found.items()}


def test_every_machine_gets_these_bits():
    assert digests() == {
        "channels": "71f1e2ba",
        "targets": "4a7d893c",
        "schedules": "5d13db69",
        "metrics": "c6f77c7e",
    }


@pytest.mark.parametrize("shuffled", [False, True])
def test_no_value_of_mnist1d_is_near_to_rounding_the_other_way(shuffled):
    """An ulp in its generator's exp and log moves a value by up to 2e-15."""
    arguments = get_dataset_args()
    arguments.shuffle_seq = shuffled
    with seeded("mnist1d"):
        made = make_dataset(arguments)
    exact = np.concatenate([made["x"], made["x_test"]])
    assert ((exact - 2e-14).astype(np.float32) == (exact + 2e-14).astype(np.float32)).all()
