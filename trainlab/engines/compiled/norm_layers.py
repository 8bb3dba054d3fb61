"""Each norm as calls to kernels."""

from collections.abc import Iterator
from typing import Any

from trainlab.components import norms as levels
from trainlab.engines.compiled import norms
from trainlab.engines.compiled.forms import form_of
from trainlab.engines.compiled.kernels import Array, Call
from trainlab.engines.compiled.layers import Layer, Mode, Workspace
from trainlab.engines.compiled.matrices import matrix, panels, vectors
from trainlab.engines.compiled.products import transpose

form_of(levels.NoNorm)(None)  # a network leaves it out


class Norm(Layer):
    def __init__(self, space: Workspace, name: str, module: Any, before: Layer) -> None:
        self._space, self._name, self._module, self._x = space, name, module, before.y
        self.y, self.width, self.gradient = (
            space.signal(before.width),
            before.width,
            before.gradient,
        )
        self._affine: list[Any]  # its scales and shifts
        self._learned: list[Any]  # its scales, and where their gradients and the shifts' go
        if (names := [f"{name}.weight", f"{name}.bias"])[0] in space.weights:
            self._affine = [space.weights[each] for each in names]
            self._learned = [self._affine[0], *map(space.weights.gradient, names)]
        else:
            self._affine, self._learned = _unlearned(space.dtype, self.width)


def _unlearned(dtype: str, columns: int) -> tuple[list[Array], list[Array]]:
    """Scales of 1 and shifts of 0, whose gradients nothing reads."""
    scales, shifts, unread = vectors(dtype, 3, panels(columns))
    scales += 1
    return [scales, shifts], [scales, unread, unread]


@form_of(levels.PlainBatchNorm, levels.BatchNorm)
class BatchNorm(Norm):
    def __init__(self, space: Workspace, name: str, module: Any, before: Layer) -> None:
        super().__init__(space, name, module, before)
        self._found = vectors(space.dtype, panels(self.width), 1, 2)

    def forward(self, mode: Mode) -> Iterator[Call]:
        examples, eps, given = (
            self._space.examples,
            self._module.eps,
            (self._x, *self._affine, self.y),
        )
        tracked = [self._space.weights[f"{self._name}.running_{each}"] for each in ("mean", "var")]
        if mode is Mode.EVALUATING:
            yield norms.standardise_as_tracked(*given, *tracked, examples, eps)
            return
        momentum = self._module.momentum * (mode is Mode.TRAINING)
        yield norms.standardise(*given, self._found, self.width, examples, eps, *tracked, momentum)

    def backward(self) -> Iterator[Call]:
        given = self.gradient, self._x, *self._learned
        yield norms.through_standardising(*given, self._found, self.width, self._space.examples)


@form_of(levels.GroupNorm, levels.LayerNorm)
def group_norm(space: Workspace, name: str, module: Any, before: Layer) -> Norm:
    is_of_fours = before.width == 4 * getattr(module, "num_groups", 1)
    return (GroupsOfFour if is_of_fours else GroupNorm)(space, name, module, before)


class GroupsOfFour(Norm):
    def __init__(self, space: Workspace, name: str, module: Any, before: Layer) -> None:
        super().__init__(space, name, module, before)
        self._found = matrix(space.dtype, space.most_examples // 4 + 1, self.width)

    def forward(self, mode: Mode) -> Iterator[Call]:
        given = self._x, *self._affine, self.y, self._found
        yield norms.standardise_fours(*given, self._space.examples, self._module.eps)

    def backward(self) -> Iterator[Call]:
        given = self.gradient, self._x, *self._learned
        yield norms.through_fours(*given, self._found, self._space.examples)


class GroupNorm(Norm):
    """It leaves x standardised, for the gradient of its scales."""

    def __init__(self, space: Workspace, name: str, module: Any, before: Layer) -> None:
        super().__init__(space, name, module, before)
        groups, examples = getattr(module, "num_groups", 1), space.most_examples
        self._size, self._turned_x = self.width // groups, space.turned(self.width)
        self._turned = space.scratch("group", self.width, examples)
        self._found = vectors(space.dtype, panels(examples), groups, 2)
        self._plain, self._unread = _unlearned(space.dtype, examples)

    def forward(self, mode: Mode) -> Iterator[Call]:
        examples, given = self._space.examples, (self._turned_x, *self._plain, self._turned)
        yield transpose(self._x, self._turned_x, examples, self.width)
        sizes, untracked = (examples, self._size), self._plain
        yield norms.standardise(*given, self._found, *sizes, self._module.eps, *untracked, 0.0)
        yield transpose(self._turned, self._x, self.width, examples)
        yield norms.scale_and_shift(self._x, *self._affine, self.y, examples)

    def backward(self) -> Iterator[Call]:
        examples, given = self._space.examples, (self._turned, self._turned_x, *self._unread)
        yield norms.through_scale_and_shift(self.gradient, self._x, *self._learned, examples)
        yield transpose(self.gradient, self._turned, examples, self.width)
        yield norms.through_standardising(*given, self._found, examples, self._size)
        yield transpose(self._turned, self.gradient, self.width, examples)
