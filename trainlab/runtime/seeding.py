"""Random streams, each seeded from only the things that it should depend on.

No stream knows the combination, so for one seed all combinations get the same draws.
"""

import hashlib
import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")


def _seed(purpose: tuple[object, ...]) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(purpose).encode()).digest()[:8]) >> 1


def generator(*purpose: object) -> torch.Generator:
    """A generator on the CPU, so that every device gets the same draws."""
    return torch.Generator().manual_seed(_seed(purpose))


@contextmanager
def seeded(*purpose: object, device: torch.device = CPU) -> Iterator[None]:
    """Seed the global streams of PyTorch, NumPy and Python, then put them back."""
    before = random_state(device)
    try:
        reseed(*purpose, device=device)
        yield
    finally:
        set_random_state(before, device)


def reseed(*purpose: object, device: torch.device = CPU) -> None:
    """Only inside `seeded`, which puts the streams back."""
    seed = _seed(purpose)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


def random_state(device: torch.device) -> tuple[Any, ...]:
    on_gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
    return random.getstate(), np.random.get_state(), torch.get_rng_state(), on_gpu  # noqa: NPY002


def set_random_state(state: tuple[Any, ...], device: torch.device) -> None:
    of_python, of_numpy, of_torch, on_gpu = state
    random.setstate(of_python)
    np.random.set_state(of_numpy)  # noqa: NPY002
    torch.set_rng_state(of_torch)
    if on_gpu is not None:
        torch.cuda.set_rng_state(on_gpu, device)
