"""The programs of one network: its training step, its evaluation and its probe."""

from collections.abc import Iterator

import numpy as np
from torch import nn

from trainlab.data.feed import Feed
from trainlab.engines.compiled import (
    norm_layers,  # noqa: F401 (its forms)
    optimizers,
    summaries,
)
from trainlab.engines.compiled.batches import Gathering, Rows
from trainlab.engines.compiled.forms import FORMS
from trainlab.engines.compiled.kernels import Array, Call, Each
from trainlab.engines.compiled.layers import Activation, Input, Layer, Linear, Mode, Workspace
from trainlab.engines.compiled.objectives import OfClasses, OfNumbers
from trainlab.engines.compiled.summaries import DEAD, FLAT, MEAN, MEAN_ABS, STD, WITHIN
from trainlab.engines.recipe import Recipe

Found = dict[str, dict[str, Array]]  # by linear layer and statistic, a value for each trial


class Step:
    def __init__(self, template: nn.Module, recipe: Recipe, feed: Feed, space: Workspace) -> None:
        self._recipe, self._space, shape = recipe, space, feed.source.shape
        self._layers: list[Layer] = []
        self.last: Layer = Input(space, int(np.prod(shape)))
        self._inputs = Gathering(self.last.y, shape, *FORMS[type(feed.scaling)](feed.splits))
        _, *modules = template.named_children()  # after the Flatten
        for name, module in modules:
            self.last = self._layer(name, module, is_last=name == modules[-1][0])
            self._layers.append(self.last)
        kind = OfNumbers if recipe.task.numeric else OfClasses
        self._objective = kind(space, recipe.objective(feed.source), self.last)

    def _layer(self, name: str, module: nn.Module, is_last: bool) -> Layer:
        if isinstance(module, nn.Linear):
            return Linear(self._space, name, module, self.last)
        if name.startswith("activation"):
            return Activation(self._space, self.last, FORMS[type(self._recipe.activation)], is_last)
        return FORMS[type(self._recipe.norm)](self._space, name, module, self.last)

    def gather(self, x: Array, y: Array, rows: Rows) -> list[Call]:
        return [self._inputs(x, rows), self._objective.gather(y, rows)]

    def evaluation(self, sums: Each) -> Iterator[Call]:
        for layer in self._layers:
            yield from layer.forward(Mode.EVALUATING)
        yield from self._objective.score(sums, evaluating=True)

    def gradients(self, sums: Each) -> Iterator[Call]:
        """As the optimizer gets them."""
        recipe, weights = self._recipe, self._space.weights
        for layer in self._layers:
            yield from layer.forward(Mode.TRAINING)
        yield from self._backward(sums)
        if recipe.l1 or recipe.l2:
            penalties = float(recipe.l1), float(recipe.l2)
            yield optimizers.penalise(weights.matrices, weights.gradients, *penalties)
        if recipe.clip:
            yield optimizers.clip(weights.gradients, float(recipe.clip))

    def _backward(self, sums: Each) -> Iterator[Call]:
        yield from self._objective.score(sums, evaluating=False)
        for layer in reversed(self._layers):
            yield from layer.backward()

    def probe(self, trials: int, found: Found) -> Iterator[Call]:
        """A training pass that changes nothing, and fills what it has put in `found`."""
        space, examples = self._space, self._space.examples

        def into(layer: Linear, **places: int) -> Each:
            numbers = np.zeros((trials, summaries.MOST_FOUND))
            found.setdefault(layer.name, {}).update({n: numbers[:, at] for n, at in places.items()})
            return Each(numbers)

        linears: list[Linear] = []
        for layer in self._layers:
            yield from layer.forward(Mode.PROBING)
            if isinstance(layer, Linear):
                linears.append(layer)
                of_input = into(layer, input_mean=MEAN, input_std=STD)
                yield summaries.moments(layer.before.y, of_input, examples, layer.before.width)
                of_output = into(layer, output_mean=MEAN, output_std=STD, unit_variance=WITHIN)
                yield summaries.moments(layer.y, of_output, examples, layer.width)
            elif isinstance(layer, Activation):
                threshold, bounded = summaries.flatness(layer.kernel, space.dtype)
                shares = into(linears[-1], dead=DEAD, **({"saturated": FLAT} if bounded else {}))
                yield summaries.flat_shares(layer.slopes, shares, examples, layer.width, threshold)
        yield from self._backward(Each(np.zeros((trials, 3))))
        for layer in linears:
            gradient = space.weights.gradient(f"{layer.name}.weight")
            of_gradient = into(layer, gradient_std=STD, gradient_mean_abs=MEAN_ABS)
            yield summaries.moments(gradient, of_gradient, layer.before.width, layer.width)
