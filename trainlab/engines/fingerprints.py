"""Checksums of weights."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from trainlab.engines.base import Learner
from trainlab.store.records import Weights


def fingerprint(weights: Weights) -> str:
    """In the network's order, so that a layer's name plays no part."""
    return _checksum(enumerate(weights.values()))


def named_fingerprint(weights: Weights) -> str:
    """The only one that format 1 has, and so the way to compare a trial with one of those."""
    return _checksum(sorted(weights.items()))


def of_learner(learner: Learner) -> str:
    return fingerprint({name: value.cpu().numpy() for name, value in learner.state().items()})


def _checksum(arrays: Iterable[tuple[object, NDArray[Any]]]) -> str:
    checksum = hashlib.sha256()
    for tag, array in arrays:
        checksum.update(_heading(tag, array.dtype, array.shape) + array.tobytes())
    return checksum.hexdigest()[:32]


@lru_cache(maxsize=4096)  # spelling it out costs more than the hashing
def _heading(tag: object, dtype: object, shape: tuple[int, ...]) -> bytes:
    return f"{tag} {dtype} {shape}".encode()
