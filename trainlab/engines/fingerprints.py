"""Checksums of weights."""

import hashlib
from collections.abc import Iterable
from functools import cache
from typing import Any

from numpy.typing import NDArray

from trainlab.engines.base import Learner
from trainlab.store.records import Weights

_dtype_name = cache(str)  # NumPy spells it out anew each time, at more cost than the hashing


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
        checksum.update(
            f"{tag} {_dtype_name(array.dtype)} {array.shape}".encode() + array.tobytes()
        )
    return checksum.hexdigest()[:32]
