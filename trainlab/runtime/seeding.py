"""Random streams, each seeded from only the things that it should depend on.

No stream knows the combination, so for one seed all combinations get the same draws.
"""

import hashlib
import json
import random
from collections.abc import Iterator
from contextlib import contextmanager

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
    on_cuda, seed = device.type == "cuda", _seed(purpose)
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[device] if on_cuda else []):
            torch.default_generator.manual_seed(seed)
            if on_cuda:
                torch.cuda.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)  # noqa: NPY002
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
