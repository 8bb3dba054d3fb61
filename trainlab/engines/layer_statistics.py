"""Per-layer statistics of activations and gradients, for the `layers` table.

In the functions that several engines call, a tensor's first axis is the model.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from trainlab.components.weights import weight_layers
from trainlab.engines.base import Watched
from trainlab.engines.watch import Function, Kinds, Watch
from trainlab.runtime.device import row_sums
from trainlab.store.records import LayerRecord, Moment, UnwatchedRecord

Statistics = dict[str, Tensor]  # under the names of `LayerRecord`

_FLAT_BELOW = 0.05  # of the steepest slope within ±1; for tanh, beyond ±0.975
LANDMARKS = (-20, -1, -0.01, 0.01, 1, 20)  # inputs that show an activation's shape


def probe(
    network: nn.Module, activations: Kinds, loss: Callable[[], Tensor], moment: Moment
) -> Watched:
    """Watch the pass that `loss` makes. That moves running statistics, so use a spare network."""
    layers = weight_layers(network)
    statistics: dict[str, Statistics] = {}

    def at_layer(name: str, x: Tensor, y: Tensor) -> None:
        statistics[name] = of_input(x[None]) | of_output(y.flatten(1).T[None])

    def at_activation(name: str, activation: Function, x: Tensor) -> None:
        flat, bounded = flatness(activation, x)
        units = flat.movedim(-1 if isinstance(layers[name], nn.Linear) else 1, 0)
        statistics[name] |= of_units(units.flatten(1)[None], bounded)

    watch = Watch(network, activations, at_layer, at_activation)
    gradients = watch.gradients(loss)
    whole = {
        n: s | of_gradient(gradients[n][None]) for n, s in statistics.items() if n in gradients
    }
    return Watched(
        layer_records(whole, moment)[0] if whole else [],
        [UnwatchedRecord(moment=moment, name=n, reason=why) for n, why in watch.missed.items()],
    )


def flatness(activation: Function, x: Tensor) -> tuple[Tensor, Tensor]:
    """Where the activation passes hardly any gradient, and whether it is flat at both its ends."""
    landmarks = x.new_tensor(LANDMARKS).view(-1, *[1] * (x.ndim - 1)).expand(-1, *x.shape[1:])
    threshold, bounded = flat_below(_slopes(activation, landmarks).flatten(1).amax(1))
    return _slopes(activation, x) < threshold, bounded


def flat_below(slopes: Tensor) -> tuple[Tensor, Tensor]:
    """From those at the `LANDMARKS`: the slope that counts as flat, and whether both ends are."""
    threshold = _FLAT_BELOW * slopes[1:-1].max()
    return threshold, slopes[0].maximum(slopes[-1]) < threshold


@torch.inference_mode(False)
@torch.enable_grad()
def _slopes(activation: Function, x: Tensor) -> Tensor:
    x = x.clone().requires_grad_()
    y = activation(x.clone())  # it may work in place
    return torch.autograd.grad(y.sum(), x)[0].abs()


def of_input(values: Tensor) -> Statistics:
    mean, variance = _moments(_rows(values))
    return {"input_mean": mean, "input_std": variance.sqrt()}


def of_output(values: Tensor) -> Statistics:
    """From (model, feature, example)."""
    mean, variance = _moments(_rows(values))
    return {"output_mean": mean, "output_std": variance.sqrt(), "unit_variance": of_spread(values)}


def of_spread(values: Tensor) -> Tensor:
    """Each feature's variance over the examples, averaged. From (model, feature, example)."""
    _, variances = _moments(_rows(values.flatten(0, 1)))
    return _means(variances.view(values.shape[:2]))


def of_units(flat: Tensor, bounded: Tensor) -> Statistics:
    """From `flatness`, as (model, unit, value). A ReLU is flat half the time and not saturated."""
    return {
        "saturated": _means(_rows(flat)).where(bounded, torch.nan),
        "dead": _means(_rows(flat.all(2))),
    }


def of_gradient(gradient: Tensor) -> Statistics:
    rows = _rows(gradient)
    return {"gradient_mean_abs": _means(rows.abs()), "gradient_std": _moments(rows)[1].sqrt()}


def layer_records(
    statistics: Mapping[str, Mapping[str, Any]], moment: Moment
) -> list[list[LayerRecord]]:
    """Each model's records, from each layer's statistics."""
    by_layer = []
    for index, (name, numbers) in enumerate(statistics.items(), start=1):
        rows = torch.stack(list(map(torch.as_tensor, numbers.values())), 1).tolist()
        fields = [dict(zip(numbers, row, strict=True)) for row in rows]
        for row in fields:
            if math.isnan(row.get("saturated", 0)):
                del row["saturated"]
        by_layer.append([LayerRecord(moment=moment, layer=index, name=name, **f) for f in fields])
    return [list(records) for records in zip(*by_layer, strict=True)]


def _rows(values: Tensor) -> Tensor:
    # Exploding layers have squares beyond float32.
    return values.detach().flatten(1).double().contiguous()


def _means(rows: Tensor) -> Tensor:
    return row_sums(rows) / rows.shape[1]


def _moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    mean = _means(rows)
    return mean, _means((rows - mean[:, None]).square_())
