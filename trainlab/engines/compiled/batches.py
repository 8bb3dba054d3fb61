"""From a split's rows to a batch in a matrix, scaled on the way."""

from typing import Any, NamedTuple

import numpy as np

from trainlab.data.transforms import Raw, Standard, Symmetric, Unit
from trainlab.engines.compiled.forms import form_of
from trainlab.engines.compiled.kernels import Array, Call, Each, Kernel
from trainlab.engines.compiled.matrices import in_vectors
from trainlab.engines.compiled.memory import load, prefetch, store, stretch
from trainlab.engines.compiled.vectors import LANES

_AHEAD = 8  # examples, whose rows are fetched from memory meanwhile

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
    columns, rows = source.shape[1], orders[order, start:]
    for example in range(examples):
        place = rows[example] * columns
        coming = rows[min(example + _AHEAD, len(rows) - 1)] * columns
        # A row's last vector may take in some of the next row, for which its factors are 0.
        whole = min(len(shifts), (source.size - place) >> 4)
        for panel in range(whole):
            prefetch(source, coming + panel * LANES)
            shift = load(shifts, panel)
            values = stretch(source, place + panel * LANES, shift)
            store((values - shift) * load(factors, panel), batch, panel, example)
        for lane in range(columns - whole * LANES):
            value = source[rows[example], whole * LANES + lane] - shifts[whole, lane]
            batch[whole, example, lane] = value * factors[whole, lane]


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
