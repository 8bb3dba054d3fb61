"""Initial weights: the uniform draws that every engine gets, reshaped by this one's arithmetic."""

import math
from collections.abc import Callable

import numpy as np

from trainlab.components import inits
from trainlab.engines.compiled.forms import form_of
from trainlab.engines.compiled.functions import erfinv_refined, erfinv_roughly
from trainlab.engines.compiled.kernels import Array, Kernel
from trainlab.engines.compiled.matrices import in_vectors
from trainlab.engines.compiled.memory import load, store, zeros
from trainlab.engines.compiled.vectors import fma, sign, total

Draw = Callable[..., Array]  # so many more of a layer's draws from −1 to 1, in this shape
Drawn = tuple[Array, Array | float]  # the weight, and the bias


@Kernel
def erfinv(values: Array) -> None:
    for at in range(len(values)):
        u = load(values, at)
        x = erfinv_roughly(abs(u))
        for _ in range(3):
            x = erfinv_refined(x, abs(u))
        store(x * sign(u), values, at)


@Kernel
def _orthonormalise(rows: Array) -> None:
    """Gram and Schmidt's method, which is as exact as Householder's when it is done twice."""
    for row in range(len(rows)):
        for turn in range(2 * row + 1):
            other = turn % row if turn < 2 * row else row
            products = zeros(rows)
            for at in range(rows.shape[1]):
                products = fma(load(rows, row, at), load(rows, other, at), products)
            along = total(products)
            for at in range(rows.shape[1]):
                own = load(rows, row, at)
                if other == row:
                    store(own / math.sqrt(along), rows, row, at)
                else:
                    store(fma(load(rows, other, at), -along, own), rows, row, at)


def _normal(uniform: Array, variance: float) -> Array:
    erfinv(vectors := in_vectors(uniform.ravel())).perform()
    return vectors.ravel()[: uniform.size].reshape(uniform.shape) * math.sqrt(2 * variance)


@form_of(inits.Normal, inits.WideNormal, inits.Xavier, inits.Kaiming)
def normal(level: inits.OfVariance, draw: Draw, outputs: int, inputs: int) -> Drawn:
    return _normal(draw(outputs, inputs), level.variance(inputs, outputs)), 0


@form_of(inits.KaimingUniform)
def kaiming_uniform(_: inits.Init, draw: Draw, outputs: int, inputs: int) -> Drawn:
    return draw(outputs, inputs) * math.sqrt(6 / inputs), 0


@form_of(inits.Orthogonal)
def orthogonal(_: inits.Init, draw: Draw, outputs: int, inputs: int) -> Drawn:
    weight = _normal(draw(outputs, inputs), 1)
    wide = weight.T if outputs >= inputs else weight
    _orthonormalise(rows := in_vectors(wide)).perform()
    np.copyto(wide, rows.reshape(len(wide), -1)[:, : wide.shape[1]])
    return weight, 0


@form_of(inits.TorchDefault)
def pytorchs(_: inits.Init, draw: Draw, outputs: int, inputs: int) -> Drawn:
    return draw(outputs, inputs) / math.sqrt(inputs), draw(outputs) / math.sqrt(inputs)
