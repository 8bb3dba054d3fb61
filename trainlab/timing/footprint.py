"""What a step needs: the peak bytes of live tensors, and the least time its work could take."""

import time
import weakref
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainlab.runtime.device import synchronize
from trainlab.runtime.seeding import generator
from trainlab.runtime.switches import pinned
from trainlab.store.records import Precision
from trainlab.timing.arithmetic import flops


class Footprint(TorchDispatchMode):
    """Watches each operation run inside it. It counts alike on every device, so it leaves out
    what an allocator rounds up or caches, and a kernel's private scratch space."""

    def __init__(self, device: torch.device, resident: Iterable[Tensor] = ()) -> None:
        super().__init__()
        self.peak_bytes = self.flops = self.bytes_written = self.operations = 0
        self._device, self._device_type = device, device.type
        self._live_bytes = 0
        self._live: dict[int, weakref.ref[torch.UntypedStorage]] = {}  # by the storage's id
        for tensor in resident:
            self._track(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        self.operations += 1
        self.flops += flops(func, args, kwargs, result)
        if not func.is_view:
            # Operations on lists of tensors work in place, and return nothing.
            written = args[:1] if result is None else result
            for tensor in [written] if isinstance(written, Tensor) else tree_leaves(written):
                if isinstance(tensor, Tensor):
                    self.bytes_written += tensor.nbytes
                    self._track(tensor)
        return result

    def _track(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._live and tensor.device.type == self._device_type:
            size = storage.nbytes()
            self._live[id(storage)] = weakref.ref(storage, partial(self._free, id(storage), size))
            self._live_bytes += size
            self.peak_bytes = max(self.peak_bytes, self._live_bytes)

    def _free(self, storage_id: int, size: int, _: object) -> None:
        del self._live[storage_id]
        self._live_bytes -= size

    def least_seconds(self, dtype: torch.dtype, precision: Precision) -> float:
        """The time that the work seen would take at the device's own rates, with no overhead."""
        # A device that emulates a precision is not loaded by it, only slowed.
        rates = (device_rates(self._device, dtype, each) for each in ("full", precision))
        flops_per_second, bytes_per_second = map(max, zip(*rates, strict=True))
        return self.flops / flops_per_second + self.bytes_written / bytes_per_second


@cache
def device_rates(
    device: torch.device, dtype: torch.dtype, precision: Precision
) -> tuple[float, float]:
    """Operations a second in a large matrix product, and bytes written a second in a sum."""
    side = 4096 if device.type == "cuda" else 512
    dtype = getattr(torch, precision) if precision in ("bfloat16", "float16") else dtype
    # Not constants, on which a GPU draws less power and runs faster.
    matrix = torch.randn(side, side, generator=generator("rates")).to(device, dtype)
    result = torch.empty_like(matrix)
    with pinned(precision):
        product = _best_seconds(lambda: torch.mm(matrix, matrix, out=result), device)
        addition = _best_seconds(lambda: torch.add(matrix, matrix, out=result), device)
    return 2 * side**3 / product, result.nbytes / addition


def _best_seconds(work: Callable[[], object], device: torch.device) -> float:
    return min(clock(work, device) for _ in range(10))


def clock(work: Callable[[], object], device: torch.device) -> float:
    synchronize(device)
    start = time.perf_counter()
    work()
    synchronize(device)
    return time.perf_counter() - start
