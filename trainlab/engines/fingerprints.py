"""Checksums of weights."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainlab.engines.base import Learner
from trainlab.store.records import Weights


def fingerprint(weights: Weights) -> str:
    """In the network's order, so that a layer's name plays no part."""
    return _checksums(enumerate(each[None] for each in weights.values()), 1)[0]


def named_fingerprint(weights: Weights) -> str:
    """The only one that format 1 has, and so the way to compare a trial with one of those."""
    return _checksums(((name, weights[name][None]) for name in sorted(weights)), 1)[0]


def of_pack(state: Weights, trials: int) -> list[dict[str, str]]:
    """Both of them for each trial, which is the arrays' first axis."""
    plain = _checksums(enumerate(state.values()), trials)
    named = _checksums(sorted(state.items()), trials)
    return [{"fingerprint": a, "named_fingerprint": b} for a, b in zip(plain, named, strict=True)]


def of_learner(learner: Learner) -> str:
    return fingerprint({name: value.cpu().numpy() for name, value in learner.state().items()})


def _checksums(arrays: Iterable[tuple[object, NDArray[Any]]], trials: int) -> list[str]:
    """A small network has many tiny arrays, so each trial's are joined before they are hashed."""
    parts = [np.empty((trials, 0), np.uint8)]
    for tag, array in arrays:
        heading = np.frombuffer(f"{tag} {array.dtype} {array.shape[1:]}".encode(), np.uint8)
        parts.append(np.broadcast_to(heading, (trials, len(heading))))
        parts.append(np.ascontiguousarray(array).reshape(trials, -1).view(np.uint8))
    return [hashlib.sha256(row).hexdigest()[:32] for row in np.concatenate(parts, axis=1)]
