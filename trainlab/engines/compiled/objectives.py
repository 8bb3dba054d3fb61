"""A task's targets and loss, as calls to kernels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trainlab.engines.compiled import losses  # noqa: F401 (its forms)
from trainlab.engines.compiled.batches import Gathering, Rows, gather_labels
from trainlab.engines.compiled.forms import FORMS
from trainlab.engines.compiled.kernels import Array, Call, Each
from trainlab.engines.compiled.layers import Layer, Workspace
from trainlab.engines.compiled.matrices import in_vectors, matrix, panels, vectors
from trainlab.engines.compiled.products import transpose
from trainlab.tasks.scoring import Objective


class OfClasses:
    def __init__(self, space: Workspace, objective: Objective, last: Layer) -> None:
        self._space, self._objective, self._last = space, objective, last
        self._labels = vectors(space.dtype, panels(space.most_examples))
        self._logits = space.turned(last.width)

    def gather(self, y: Array, rows: Rows) -> Call:
        return gather_labels(np.ascontiguousarray(y), self._labels, *rows)

    def score(self, sums: Each, evaluating: bool) -> Iterator[Call]:
        """It leaves the gradient of the batch's mean loss at the last layer."""
        last, examples, kernel = self._last, self._space.examples, FORMS[type(self._objective.loss)]
        yield transpose(last.y, self._logits, examples, last.width)
        temperature = float(self._objective.temperature)
        yield kernel(
            self._logits, self._labels, sums, examples, last.width, temperature, evaluating
        )
        if not evaluating:
            yield transpose(self._logits, last.gradient, last.width, examples)


class OfNumbers:
    def __init__(self, space: Workspace, objective: Objective, last: Layer) -> None:
        self._space, self._loss, self._last = space, objective.loss, last
        task: Any = objective.task
        self._targets = matrix(np.float64, space.most_examples, last.width)
        self._scales = in_vectors(np.array(task.scale))
        self.gather = Gathering(self._targets, (last.width,), task.shift, task.scale)

    def score(self, sums: Each, evaluating: bool) -> Iterator[Call]:
        last, delta = self._last, float(getattr(self._loss, "delta", 0))
        operands = last.y, self._targets, self._scales, last.gradient, sums
        yield FORMS[type(self._loss)](*operands, self._space.examples, last.width, delta)
