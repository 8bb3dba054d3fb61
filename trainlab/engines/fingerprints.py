"""Checksums of weights."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainlab.engines.base import Learner
from trainlab.store.records import Weights


def fingerprint(weights: Weights) -> str:
    """In the network's order, so that a layer's name plays no part."""
    return of_pack(_alone(weights), 1, named=False)[0]


def named_fingerprint(weights: Weights) -> str:
    """The only one that format 1 has, and so the way to compare a trial with one of those."""
    return of_pack(_alone(weights), 1, named=True)[0]


def of_pack(state: Weights, trials: int, named: bool) -> list[str]:
    """Either of them for each trial, which is the arrays' first axis."""
    return _checksums(sorted(state.items()) if named else enumerate(state.values()), trials)


def of_learner(learner: Learner) -> str:
    return fingerprint({name: value.cpu().numpy() for name, value in learner.state().items()})


def _alone(weights: Weights) -> Weights:
    return {name: values[None] for name, values in weights.items()}


def _checksums(arrays: Iterable[tuple[object, NDArray[Any]]], trials: int) -> list[str]:
    """A small network has many tiny arrays, so each trial's are joined before they are hashed."""
    parts = [
        part
        for tag, array in arrays
        for part in (
            np.frombuffer(_heading(tag, array.dtype, array.shape[1:]), np.uint8)[None],
            np.ascontiguousarray(array).reshape(trials, -1).view(np.uint8),
        )
    ]
    ends = list(accumulate(part.shape[1] for part in parts))
    rows = np.empty((trials, max(ends, default=0)), np.uint8)
    for part, end in zip(parts, ends, strict=True):
        rows[:, end - part.shape[1] : end] = part
    return [hashlib.sha256(row).hexdigest()[:32] for row in rows]


@lru_cache(maxsize=4096)  # spelling it out costs more than the hashing
def _heading(tag: object, dtype: object, shape: tuple[int, ...]) -> bytes:
    return f"{tag} {dtype} {shape}".encode()
