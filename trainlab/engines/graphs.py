"""Replaying a step as a CUDA graph, once the graph has been seen to give the step's own bits.

A graph launches a step's few hundred kernels in one call. It repeats them on the same addresses,
with whatever numbers the host passed during capture. So a step must keep all that changes in
tensors, and update those in place.
"""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from trainlab.runtime.device import is_out_of_memory

Work = Callable[[], None]

CHECKED_STEPS = 3  # one could not show a frozen counter
_SWITCH = "TRAINLAB_CUDA_GRAPHS"


class UncapturedWarning(RuntimeWarning):
    """Training goes on without a graph: the results are the same, and slower to come."""


@cache
def _side_stream(gpu: int) -> torch.cuda.Stream:
    """One for all captures, since cuBLAS keeps a workspace for each stream that it meets."""
    return torch.cuda.Stream(gpu)


def _capture_on_cuda(step: Work) -> Work:
    graph, stream = torch.cuda.CUDAGraph(), _side_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()  # makes that workspace, which cannot be done during capture
        try:
            # A Dask worker has other threads, whose calls to CUDA must not spoil the capture.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                step()
        except RuntimeError:
            # The generator still takes itself to be captured, and would refuse every dropout.
            generator = torch.cuda.default_generators[stream.device_index]
            generator.graphsafe_set_state(generator.clone_state())
            raise
    torch.cuda.current_stream().wait_stream(stream)
    return graph.replay


CAPTURES: dict[str, Callable[[Work], Work]] = {"cuda": _capture_on_cuda}


def replayable(step: Work, state: Sequence[Tensor], repeats: int) -> Work | None:
    """A faster stand-in for `step`, which may be called `repeats` times in a row, or None.

    `state` is every tensor that the step changes. It is left as it was found.
    """
    device = state[0].device.type
    capture = CAPTURES.get(device)
    if capture is None or repeats < CHECKED_STEPS or os.environ.get(_SWITCH) == "0":
        return None
    start = [tensor.clone() for tensor in state]

    def rewind() -> None:
        for tensor, saved in zip(state, start, strict=True):
            tensor.copy_(saved)

    def bits_after(candidate: Work) -> list[Tensor]:
        for _ in range(CHECKED_STEPS):
            candidate()
        # As bytes, because a diverged trial's NaN equals nothing.
        bits = [tensor.flatten().clone().view(torch.uint8) for tensor in state]
        rewind()
        return bits

    expected = bits_after(step)
    try:
        replay = capture(step)
    except RuntimeError as error:
        # A broken capture can leave PyTorch's allocator in a state that the next would trip over.
        # One that ran out of memory has ended in order, and the next step may be smaller.
        if not is_out_of_memory(error):
            del CAPTURES[device]
        _warn(f"a step could not be captured as a CUDA graph ({error})")
        return None
    finally:
        rewind()
    if not all(map(torch.equal, bits_after(replay), expected)):
        _warn("the step's CUDA graph gave other bits than the step")
        return None
    return replay


def _warn(problem: str) -> None:
    message = f"{problem}, so training goes on without one. {_SWITCH}=0 skips the attempt"
    warnings.warn(message, UncapturedWarning, stacklevel=3)
