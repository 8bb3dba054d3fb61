"""From a split's rows to a batch in a matrix, scaled on the way."""

from typing import Any, NamedTuple

import numpy as np

from trainlab.data.transforms import Raw, Standard, Symmetric, Unit
from trainlab.engines.compiled.forms import form_of
from trainlab.engines.compiled.kernels import Array, Call, Each, Kernel
from trainlab.engines.compiled.matrices import in_vectors
from trainlab.engines.compiled.memory import load, prefetch, store, stretch
from trainlab.engines.compiled.vectors import LANES

_AT_A_TIME = 8  # examples; the rows of the next so many are fetched from memory meanwhile

# Each scaling as what it subtracts, and what it then divides by.
form_of(Raw)(lambda _: (0, 1))
form_of(Unit)(lambda _: (0, 255))
form_of(Symmetric)(lambda _: (127.5, 127.5))
form_of(Standard)(lambda splits: [each.numpy() for each in splits.channel_statistics])


class Rows(NamedTuple):
    """A batch: `examples` rows from `start` on, in the trial's own of the `orders`."""

    orders: Array
    order: Each | int
    start: Array
    examples: Array


@Kernel
def _gather(
    source: Array, shifts: Array, factors: Array, batch: Array,
    orders: Array, order: int, start: int, examples: int,
) -> None:  # fmt: skip
    columns, end = source.shape[1], start + examples
    for first in range(start, end, _AT_A_TIME):
        for panel in range(len(shifts)):
            shift, factor = load(shifts, panel), load(factors, panel)
            for at in range(first, min(first + _AT_A_TIME, end)):
                coming = orders[order, min(at + _AT_A_TIME, orders.shape[1] - 1)]
                prefetch(source, coming * columns + panel * LANES)
                place = orders[order, at] * columns + panel * LANES
                # A row's last vector may take in some of the next row, for which its factors are 0.
                if place + LANES <= source.size:
                    values = stretch(source, place, shift)
                    store((values - shift) * factor, batch, panel, at - start)
                else:
                    for lane in range(min(LANES, columns - panel * LANES)):
                        value = (
                            source[orders[order, at], panel * LANES + lane] - shifts[panel, lane]
                        )
                        batch[panel, at - start, lane] = value * factors[panel, lane]


@Kernel
def gather_labels(
    source: Array, labels: Array, orders: Array, order: int, start: int, examples: int
) -> None:
    for example in range(examples):
        labels[example // LANES, example % LANES] = source[orders[order, start + example]]


class Gathering:
    """Rows of one shape into `batch`, as (value − shift) / divisor."""

    def __init__(self, batch: Array, shape: tuple[int, ...], shift: Any, divisor: Any) -> None:
        self._batch = batch
        self._numbers = [
            np.broadcast_to(each, shape).ravel() for each in (shift, 1 / np.asarray(divisor))
        ]

    def __call__(self, source: Array, rows: Rows) -> Call:
        # Rounded only afterwards: float32 cannot hold a small spread around a large mean.
        exact = np.promote_types(source.dtype, self._batch.dtype)
        shifts, factors = (in_vectors(each.astype(exact)) for each in self._numbers)
        flat = np.ascontiguousarray(source).reshape(len(source), -1)
        return _gather(flat, shifts, factors, self._batch, *rows)
