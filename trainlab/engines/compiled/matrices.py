"""Arrays in the layout that kernels take: see `memory`."""

import math

import numpy as np
from numpy.typing import DTypeLike

from trainlab.engines.compiled.kernels import Array, address_of
from trainlab.engines.compiled.vectors import LANES

_CACHE_LINE = 64


def panels(columns: int) -> int:
    return -(-columns // LANES)


def vectors(dtype: DTypeLike, *shape: int) -> Array:
    """Zeros, with a last axis of lanes, of which no vector lies across two lines of the cache."""
    size = math.prod(shape) * LANES * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -address_of(raw) % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(*shape, LANES)


def matrix(dtype: DTypeLike, rows: int, columns: int) -> Array:
    """With room for whole tiles, and an odd row more, or its panels would evict each other."""
    return vectors(dtype, panels(columns), panels(rows) * LANES + 1)


def in_vectors(values: Array) -> Array:
    """A copy, with its last axis cut into vectors and filled up with zeros."""
    *others, columns = values.shape
    copy = vectors(values.dtype, *others, panels(columns))
    copy.reshape(*others, -1)[..., :columns] = values
    return copy
