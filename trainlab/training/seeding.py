"""Random streams, each seeded from only the things that it should depend on.

No stream knows the combination, so for one seed all combinations get the same draws.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager

import torch

CPU = torch.device("cpu")


def _seed(purpose: tuple[object, ...]) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(purpose).encode()).digest()[:8]) >> 1


def generator(*purpose: object) -> torch.Generator:
    """A generator on the CPU, so that every device gets the same draws."""
    return torch.Generator().manual_seed(_seed(purpose))


@contextmanager
def seeded(*purpose: object, device: torch.device = CPU) -> Iterator[None]:
    """Seed PyTorch's global stream for code that takes no generator, then put it back."""
    on_cuda = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_cuda else []):
        torch.default_generator.manual_seed(_seed(purpose))
        if on_cuda:
            torch.cuda.manual_seed(_seed(purpose))
        yield
