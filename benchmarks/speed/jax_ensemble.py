"""An ensemble of MLPs in JAX: `jit` of `vmap` over the models, of `scan` over an epoch's batches.

Importing this confines JAX to one core of the CPU, so nothing may have used JAX before.
"""

import math
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array, lax
from torch import nn

from benchmarks.speed.baselines import first_order, scaled_data
from trainlab.components.optimizers import OPTIMIZERS
from trainlab.engines.base import Pack
from trainlab.engines.recipe import Recipe
from trainlab.errors import TrainlabError

os.environ["PJRT_NPROC"] = "1"  # the size of XLA's thread pools
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_enable_async_dispatch", False)

_NORM_EPS, _NORM_MOMENTUM = 1e-5, 0.1

_ACTIVATIONS: dict[type[nn.Module], Callable[[Array], Array]] = {
    nn.Sigmoid: jax.nn.sigmoid,
    nn.Tanh: jnp.tanh,
    nn.ReLU: jax.nn.relu,
    # PyTorch's form, which trains a sixth faster than `jax.nn.softplus`.
    nn.Softplus: lambda x: jnp.where(x > 20, x, jnp.log1p(jnp.exp(jnp.minimum(x, 20)))),
}


class _Layer(NamedTuple):
    kind: type[nn.Module]
    shapes: tuple[tuple[int, ...], ...]  # of its weight and its bias, if it has them
    groups: int


_Layers = tuple[_Layer, ...]


class _Adapted(NamedTuple):
    """Flat, so that an update is one pass."""

    weights: Array
    mean: Array
    square: Array


class _Model(NamedTuple):
    adapted: _Adapted
    running: list[Array]  # each batch norm's mean and variance
    updates: Array
    sums: Array  # the epoch's loss and right answers


def _sgd(old: _Adapted, g: Array, lr: Array, t: Array) -> _Adapted:
    return old._replace(weights=old.weights - lr * g)


def _momentum(old: _Adapted, g: Array, lr: Array, t: Array) -> _Adapted:
    mean = 0.9 * old.mean + g
    return old._replace(weights=old.weights - lr * mean, mean=mean)


def _adagrad(old: _Adapted, g: Array, lr: Array, t: Array) -> _Adapted:
    square = old.square + g * g
    return old._replace(weights=old.weights - lr * g / (jnp.sqrt(square) + 1e-10), square=square)


def _rmsprop(old: _Adapted, g: Array, lr: Array, t: Array) -> _Adapted:
    square = 0.99 * old.square + 0.01 * g * g
    return old._replace(weights=old.weights - lr * g / (jnp.sqrt(square) + 1e-8), square=square)


def _adam(old: _Adapted, g: Array, lr: Array, t: Array) -> _Adapted:
    mean, square = 0.9 * old.mean + 0.1 * g, 0.999 * old.square + 0.001 * g * g
    root = jnp.sqrt(square * (1 / (1 - 0.999**t))) + 1e-8
    return _Adapted(old.weights - lr / (1 - 0.9**t) * mean / root, mean, square)


_RULES = {
    "sgd": _sgd,
    "momentum": _momentum,
    "adagrad": _adagrad,
    "rmsprop": _rmsprop,
    "adam": _adam,
}

_Standardised = tuple[Array, Array, Array]


def _standardise_forward(x: Array) -> tuple[_Standardised, tuple[Array, Array]]:
    mean = x.mean(1, keepdims=True)
    variance = jnp.square(x - mean).mean(1, keepdims=True)
    scale = lax.rsqrt(variance + _NORM_EPS)
    y = (x - mean) * scale
    return (y, mean, variance), (y, scale)


def _standardise_backward(kept: tuple[Array, Array], gradients: _Standardised) -> tuple[Array]:
    (y, scale), g = kept, gradients[0]
    return (scale * (g - g.mean(1, keepdims=True) - y * (g * y).mean(1, keepdims=True)),)


@jax.custom_vjp
def _standardise(x: Array) -> _Standardised:
    """Along axis 1, with the mean and variance. The derived gradient would make more passes."""
    return _standardise_forward(x)[0]


_standardise.defvjp(_standardise_forward, _standardise_backward)


def _unflatten(layers: _Layers, flat: Array) -> Iterator[list[Array]]:
    sizes = [math.prod(shape) for layer in layers for shape in layer.shapes]
    parts = iter(lax.split(flat, sizes))
    return ([next(parts).reshape(shape) for shape in layer.shapes] for layer in layers)


def _forward(
    layers: _Layers, weights: Array, running: list[Array], x: Array, training: bool
) -> tuple[Array, list[Array]]:
    """Signals have the examples as their last axis, along which XLA vectorises."""
    h, before, after = x.T, iter(running), []
    for layer, own in zip(layers, _unflatten(layers, weights), strict=True):
        if layer.kind is nn.Linear:
            h = own[0] @ h
        elif layer.kind is nn.GroupNorm:
            h = _standardise(h.reshape(layer.groups, -1, len(x)))[0].reshape(h.shape)
        elif layer.kind is nn.BatchNorm1d and training:
            h, mean, variance = _standardise(h)
            seen = jnp.stack([mean, variance * (len(x) / (len(x) - 1))])
            after.append((1 - _NORM_MOMENTUM) * next(before) + _NORM_MOMENTUM * seen)
        elif layer.kind is nn.BatchNorm1d:
            mean, variance = next(before)
            h = (h - mean) * lax.rsqrt(variance + _NORM_EPS)
        else:
            h = _ACTIVATIONS[layer.kind](h)
        if own and layer.kind is not nn.Linear:
            h = h * own[0][:, None]
        if len(own) == 2:
            h = h + own[1][:, None]
    return h, after


def _sums(logits: Array, y: Array) -> Array:
    chosen = (logits * jax.nn.one_hot(y, len(logits), dtype=logits.dtype, axis=0)).sum(0)
    loss = (jax.nn.logsumexp(logits, 0) - chosen).sum()
    return jnp.stack([loss, (logits.argmax(0) == y).sum().astype(loss.dtype)])


def _train(
    layers: _Layers,
    rules: tuple[str, ...],
    models: _Model,
    lrs: Array,
    batches: Array,
    x: Array,
    y: Array,
) -> _Model:
    """`batches` lacks the models' axis if all share them."""
    used = sorted(set(rules))
    updates = [_RULES[name] for name in used]

    def one(model: _Model, lr: Array, rule: Array, batches: Array) -> _Model:
        def step(model: _Model, rows: Array) -> tuple[_Model, None]:
            def loss(weights: Array) -> tuple[Array, tuple[list[Array], Array]]:
                logits, running = _forward(layers, weights, model.running, x[rows], training=True)
                sums = _sums(logits, y[rows])
                return sums[0] / len(rows), (running, sums)

            gradient, (running, sums) = jax.grad(loss, has_aux=True)(model.adapted.weights)
            t = model.updates + 1
            adapted = lax.switch(rule, updates, model.adapted, gradient, lr, t)
            return _Model(adapted, running, t, model.sums + sums), None

        return lax.scan(step, model, batches)[0]

    axes = 0, 0, 0, 0 if batches.ndim == 3 else None
    return jax.vmap(one, axes)(models, lrs, jnp.array(list(map(used.index, rules))), batches)


@cache
def _jitted_train(has_groups: bool) -> Callable[..., _Model]:
    """XLA's library of kernels speeds up a sum over a batch, and slows one over a small group."""
    options = {"xla_cpu_experimental_ynn_fusion_type": ""} if has_groups else None
    return jax.jit(_train, static_argnums=(0, 1), donate_argnums=2, compiler_options=options)


@partial(jax.jit, static_argnums=0)
def _evaluate(layers: _Layers, models: _Model, x: Array, y: Array) -> Array:
    def one(model: _Model) -> Array:
        logits, _ = _forward(layers, model.adapted.weights, model.running, x, training=False)
        return _sums(logits, y) / len(y)

    return jax.vmap(one)(models)


def best_size(recipe: Recipe) -> int:
    """Fewer models pay more for the calls, and more of them leave the cache."""
    return 32 if recipe.batch_size <= 64 else 16


class JaxEnsemble:
    def __init__(self, pack: Pack) -> None:
        trials, recipe = pack.trials, pack.cell.recipe
        networks = {t: t.cell.recipe.network(t.cell.source, t.seed) for t in set(trials)}
        modules = [m for m in networks[trials[0]].children() if not isinstance(m, nn.Flatten)]
        self._layers = tuple(map(_layer, modules))
        self._data = {
            name: (jnp.asarray(x.flatten(1).numpy()), jnp.asarray(y.int().numpy()))
            for name, (x, y) in scaled_data(pack)._asdict().items()
        }

        flats = [nn.utils.parameters_to_vector(networks[trial].parameters()) for trial in trials]
        weights = torch.stack(flats).detach().numpy()

        def each(*values: object) -> Array:
            return jnp.asarray(np.array([values] * len(trials), weights.dtype))

        widths = [m.num_features for m in modules if isinstance(m, nn.BatchNorm1d)]
        self._models = _Model(
            _Adapted(jnp.array(weights), jnp.zeros_like(weights), jnp.zeros_like(weights)),
            running=[each(np.zeros((width, 1)), np.ones((width, 1))) for width in widths],
            updates=jnp.zeros(len(trials), weights.dtype),
            sums=each(0, 0),
        )
        self._lrs = jnp.asarray([trial.lr for trial in trials], weights.dtype)
        self._rules = tuple(_rule(trial.cell.recipe) for trial in trials)

        examples = pack.cell.source.train_size
        orders = {seed: first_order(examples, seed).int().numpy() for seed in pack.seeds}
        order = np.stack([orders[trial.seed] for trial in trials])
        order = order if len(orders) > 1 else order[0]
        # A scan's batches have one size, so a last batch of another is a scan of its own.
        sizes = recipe.feed(pack.cell.source, pack.device).batch_sizes
        runs = np.split(order, [sizes.count(sizes[0]) * sizes[0]], axis=-1)
        self._batches = [
            jnp.asarray(rows.reshape(*order.shape[:-1], -1, size))
            for rows, size in zip(runs, (sizes[0], sizes[-1]), strict=True)
            if rows.size
        ]

    def epoch(self, leftover: bool = True) -> np.ndarray:
        """Train, and give the training loss and accuracy, a row for each model. Without the
        `leftover` batch, which takes as long to compile as all the others, it is only to time."""
        x, y = self._data["train"]
        models = self._models._replace(sums=jnp.zeros_like(self._models.sums))
        train = _jitted_train(any(layer.groups for layer in self._layers))
        for batches in self._batches[: None if leftover else 1]:
            models = train(self._layers, self._rules, models, self._lrs, batches, x, y)
        self._models = models
        return np.array(models.sums) / len(y)

    def evaluate(self, split: str) -> np.ndarray:
        """The same on `validation` or `test`."""
        return np.array(_evaluate(self._layers, self._models, *self._data[split]))


def _layer(module: nn.Module) -> _Layer:
    if type(module) not in {nn.Linear, nn.BatchNorm1d, nn.GroupNorm, *_ACTIVATIONS}:
        raise TrainlabError(f"the JAX baseline has no {type(module).__name__}")
    shapes = tuple(tuple(each.shape) for each in module.parameters())
    return _Layer(type(module), shapes, getattr(module, "num_groups", 0))


def _rule(recipe: Recipe) -> str:
    optimizer = recipe.optimizer
    if optimizer.name not in _RULES or optimizer.options != OPTIMIZERS[optimizer.name]().options:
        raise TrainlabError(f"the JAX baseline has no {optimizer.label}")
    return optimizer.name
