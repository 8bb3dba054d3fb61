"""Holding still the switches of PyTorch that change bits and times."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
import torch.utils.deterministic

from trainlab.store.records import Precision

# PyTorch divides a tensor among threads by its size, so more would let a stack's size move bits.
THREADS = 1

_MOST_COMPILATIONS = 1000  # of one function in a process, over all models and shapes
_ATTENTION_KERNELS = ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp")


def flushes_denormals() -> bool:
    """PyTorch has no getter for this, but Python's own floats obey the same processor flag."""
    return sys.float_info.min / 2 == 0


@contextmanager
def pinned(precision: Precision = "full", deterministic: bool = True) -> Iterator[None]:
    """One thread, and the kernels that these settings allow; afterwards, the caller's switches."""
    backends: Any = torch.backends
    with ExitStack() as undo:

        def hold(setter: Callable[[Any], object], before: object, value: object) -> None:
            undo.callback(setter, before)
            setter(value)

        hold(torch.set_num_threads, torch.get_num_threads(), THREADS)
        hold(torch.set_default_dtype, torch.get_default_dtype(), torch.float32)
        if not torch.empty(0).is_cpu:  # naming a device slows every operation, so only if we must
            undo.enter_context(torch.device("cpu"))
        undo.callback(_drop_default_device)
        # Vanishing gradients are denormal, and would time the processor's slow path.
        hold(torch.set_flush_denormal, flushes_denormals(), precision != "default")
        for kernel in _ATTENTION_KERNELS:
            enabled = getattr(backends.cuda, f"{kernel}_enabled")()
            hold(getattr(backends.cuda, f"enable_{kernel}"), enabled, True)
        for owner, switch, value in [
            (backends.cudnn, "enabled", True),
            (backends.cudnn, "benchmark", False),
            (backends.cudnn, "deterministic", False),  # the general switch below covers it
            (backends.mkldnn, "enabled", True),
            (backends.cuda.matmul, "allow_bf16_reduced_precision_reduction", True),
            (torch.utils.deterministic, "fill_uninitialized_memory", False),
        ]:
            hold(partial(setattr, owner, switch), getattr(owner, switch), value)

        # The public switch would import the compiler, which doubles the time of a process's start.
        undo.callback(
            torch._C._set_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        torch._C._set_deterministic_algorithms(deterministic)

        _turn_off_reduced_precision(undo)
        if precision in ("tf32", "default"):
            backends.cudnn.allow_tf32 = True
        if precision == "tf32":
            backends.cuda.matmul.allow_tf32 = True

        undo.enter_context(torch.autograd.set_detect_anomaly(False))
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        yield


@contextmanager
def compiling(afresh: bool) -> Iterator[None]:
    """Past its limit `torch.compile` would go on eagerly, with other bits and times. The user's own
    calls of it start `afresh`, or the shapes of earlier trials would choose their kernels."""
    from torch._dynamo import config as dynamo
    from torch._inductor import config as inductor

    if afresh:
        torch.compiler.reset()
    limits = dict.fromkeys(["recompile_limit", "accumulated_recompile_limit"], _MOST_COMPILATIONS)
    kernels = {"deterministic": torch.are_deterministic_algorithms_enabled(), "compile_threads": 1}
    with (
        dynamo.patch({**limits, "fail_on_recompile_limit_hit": True}),
        inductor.patch({k: v for k, v in kernels.items() if hasattr(inductor, k)}),
    ):
        yield


def eagerly() -> AbstractContextManager[object]:
    """For a look at a model, which must neither cost a compilation nor steer a later one."""
    return torch.compiler.set_stance("force_eager")


def _drop_default_device() -> None:
    """One that the user's module set as it was imported."""
    if not torch.empty(0).is_cpu:
        torch.set_default_device(None)


def _turn_off_reduced_precision(undo: ExitStack) -> None:
    """PyTorch has older and newer switches for this, and a caller may have used either."""
    backends: Any = torch.backends
    newer = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    newer += [backends.mkldnn.matmul, backends.mkldnn.conv]
    for owner in newer:
        undo.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
    # The older getters raise once the newer switches disagree, and are then at their defaults.
    matmul, cudnn = "highest", True
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        cudnn = backends.cudnn.allow_tf32
    undo.callback(torch.set_float32_matmul_precision, matmul)
    undo.callback(setattr, backends.cudnn, "allow_tf32", cudnn)

    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    for owner in newer:
        owner.fp32_precision = "ieee"
    for device_type in ("cpu", "cuda"):
        if torch.is_autocast_enabled(device_type):
            undo.enter_context(torch.autocast(device_type, enabled=False))
