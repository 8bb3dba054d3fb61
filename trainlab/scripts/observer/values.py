"""Checksums of tensors and of random streams."""

from __future__ import annotations

import ctypes
import hashlib
import pickle
import random
import sys
from typing import Any

import torch
from torch import Tensor

from trainlab.scripts.observer.loop import tensors_in


def numbers(tensor: Tensor) -> Tensor:
    """Those that this process holds of it, as a plain tensor."""
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    if tensor.is_nested or tensor.layout != torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    is_plain = type(tensor) is Tensor and not (tensor.is_meta or tensor.is_quantized)
    return tensor if is_plain else torch.zeros(0)


def checksum(value: Any) -> str:
    """Of all the tensors in it."""
    digest = hashlib.sha1(usedforsecurity=False)
    for tensor in tensors_in(value):
        plain = numbers(tensor).cpu().resolve_conj().resolve_neg().contiguous()
        if size := plain.numel() * plain.element_size():  # the script may have no NumPy
            digest.update((ctypes.c_char * size).from_address(plain.data_ptr()))
    return digest.hexdigest()[:16]


def checksum_of_object(value: object) -> str:
    return hashlib.sha1(pickle.dumps(value), usedforsecurity=False).hexdigest()[:16]


def global_streams() -> dict[str, Any]:
    streams = {"PyTorch's generator": torch.default_generator, "Python's random": random}
    if numpy := sys.modules.get("numpy.random"):
        streams["NumPy's generator"] = numpy
    return streams


def state_of(stream: Any) -> str:
    read = getattr(stream, "getstate", None) or getattr(stream, "get_state", None)
    state = read() if read else stream.bit_generator.state
    return checksum(state) if isinstance(state, Tensor) else checksum_of_object(state)
