"""The `failures` table: why a combination fails, read from the layers of its worst seed."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainlab.analysis.scale import Scale
from trainlab.store.records import CellRecord, StudyRecord
from trainlab.wording import percent, plural, short, three_digits

# Each lies beyond what the combinations of the grid that train well end with.
_EXPLODED, _VANISHED = 1e3, 1e-3  # the spread of a layer's output, over that of the inputs
_SATURATED, _DEAD = 0.5, 0.8
_GRADIENT_LOST, _GRADIENT_GAINED = 1e-2, 1e3  # the first layer's, over the last's
_LOUD_LOGITS = 10
_NEAR_GUESSING = 0.05  # as a share of its loss
_GAP = 0.15  # of the training score over the validation one

_NUMBERS = ("input_std", "output_std", "saturated", "dead", "gradient_mean_abs")
_WHEN = {"initial": "at the start", "trained": "after training"}


class Layers(NamedTuple):
    """One trial at one moment, from the first layer to the last."""

    numbers: Mapping[str, NDArray[np.float64]]
    moment: str
    activation: str


Symptoms = dict[str, Callable[[Layers], str | None]]


def failures(
    study: StudyRecord, cells: pd.DataFrame, trials: pd.DataFrame, layers: pd.DataFrame
) -> pd.DataFrame:
    failing = cells[cells.fails]
    final = trials[(trials.phase == "final") & (trials.status != "error")]
    worst = final[final.cell.isin(failing.cell)].sort_values(  # diverged comes before ok
        ["status", study.metric.val], ascending=[True, study.metric.higher_is_better], kind="stable"
    )
    worst = worst.drop_duplicates("cell").set_index("cell", drop=False).loc[failing.cell]
    moments, records = _reader(layers), {record.cell: record for record in study.cells}
    found = [
        (trial.seed, *_cause(trial, study, records[trial.cell], moments(trial)))
        for trial in worst.itertuples()
    ]
    return failing.join(pd.DataFrame(found, failing.index, ["seed", "cause", "evidence"]))


def grave_sign(layers: pd.DataFrame) -> str | None:
    """What is amiss in one trial's layers, whether or not it fails."""
    signs = (_sign(_reader(layers)(trial), [_GRAVE]) for trial in layers.head(1).itertuples())
    return next((sign[1] for sign in signs if sign), None)


def _reader(layers: pd.DataFrame) -> Callable[[Any], list[Layers]]:
    """From a trial's row to its layers at each moment."""
    rows = layers.groupby(["cell", "seed", "moment"]).indices
    columns = {name: layers[name].to_numpy(float) for name in _NUMBERS}
    return lambda trial: [
        Layers({name: values[own] for name, values in columns.items()}, moment, trial.activation)
        for moment in _WHEN
        if (own := rows.get((trial.cell, trial.seed, moment))) is not None
    ]


def _sign(moments: list[Layers], ranks: list[Symptoms]) -> tuple[str, str] | None:
    signs = (
        (cause, f"{evidence} {_WHEN[layers.moment]}")
        for symptoms in ranks
        for layers in moments
        for cause, symptom in symptoms.items()
        if (evidence := symptom(layers))
    )
    return next(signs, None)


def _cause(
    trial: Any, study: StudyRecord, cell: CellRecord, moments: list[Layers]
) -> tuple[str, str]:
    sign = _sign(moments, [_GRAVE, _MILD] if cell.classes else [_GRAVE])
    if trial.status == "diverged":
        step = "" if pd.isna(trial.diverged_step) else f" at step {trial.diverged_step}"
        solver = trial.message if "ODE solver" in str(trial.message) else None
        reason = solver or (sign and sign[1])
        return "diverged", f"diverged{step}" + (f"; {reason}" if reason else "")
    return sign or _from_the_curves(trial, study, cell)


def _from_the_curves(trial: Any, study: StudyRecord, cell: CellRecord) -> tuple[str, str]:
    tracked, scale = study.tracked, Scale(study.tracked)
    train, val = getattr(trial, tracked.train), getattr(trial, tracked.val)
    if tracked.sign * (train - val) > _GAP * (abs(val) if tracked.relative else 1):
        return "does not generalise", (
            f"it reaches {scale.level(train, brief=True)} in training, and "
            f"{scale.level(val, brief=True)} on validation"
        )
    guessing = cell.trivial["val_loss"]
    stalled = abs(trial.train_loss - guessing) < _NEAR_GUESSING * abs(guessing)
    return "stalled" if stalled else "slow", (
        f"no layer stands out, but with {plural(cell.updates, 'update')} the last epoch's training "
        f"loss is {three_digits(trial.train_loss)}, where guessing gives {three_digits(guessing)}"
    )


def _growth(layers: Layers) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        return np.asarray(layers.numbers["output_std"] / layers.numbers["input_std"][0])


def _exploding_activations(layers: Layers) -> str | None:
    growth = _growth(layers)
    if (overflowed := ~np.isfinite(layers.numbers["output_std"])).any():
        return f"activations explode: layer {overflowed.argmax() + 1} overflows"
    if not growth.max() > _EXPLODED:
        return None
    return (
        f"activations explode: layer {growth.argmax() + 1} has {short(growth.max())} times the "
        "inputs' spread"
    )


def _saturation(layers: Layers) -> str | None:
    shares = layers.numbers["saturated"]
    shares = shares[np.isfinite(shares)]
    if not (len(shares) and shares.mean() >= _SATURATED):
        return None
    return f"{percent(shares.mean(), 0)}% of {layers.activation} units are saturated"


def _dead_units(layers: Layers) -> str | None:
    shares = np.nan_to_num(layers.numbers["dead"])
    if shares.max() < _DEAD:
        return None
    return f"{percent(shares.max(), 0)}% of layer {shares.argmax() + 1}'s units are dead"


def _vanishing_activations(layers: Layers) -> str | None:
    growth = _growth(layers)
    if not growth.min() < _VANISHED:
        return None
    return (
        f"activations vanish: layer {growth.argmin() + 1} has {short(growth.min())} of the "
        "inputs' spread"
    )


def _flow(layers: Layers) -> tuple[float, int]:
    gradients = layers.numbers["gradient_mean_abs"]
    return float(gradients[0] / gradients[-1]) if gradients[-1] else math.nan, len(gradients)


def _vanishing_gradients(layers: Layers) -> str | None:
    ratio, last = _flow(layers)
    # After training it is as often a result of failing as the cause.
    if not (layers.moment == "initial" and ratio < _GRADIENT_LOST):
        return None
    return f"gradients vanish: layer 1 gets {short(ratio)} of layer {last}'s"


def _exploding_gradients(layers: Layers) -> str | None:
    ratio, last = _flow(layers)
    if not ratio > _GRADIENT_GAINED:
        return None
    return f"gradients explode: layer 1 gets {short(ratio)} times layer {last}'s"


def _oversized_logits(layers: Layers) -> str | None:
    spread = layers.numbers["output_std"][-1]
    return (
        f"logits are too large: their spread is {short(spread)}" if spread > _LOUD_LOGITS else None
    )


# An earlier one brings later ones about.
_GRAVE: Symptoms = {
    "exploding activations": _exploding_activations,
    "saturation": _saturation,
    "vanishing activations": _vanishing_activations,
    "vanishing gradients": _vanishing_gradients,
    "exploding gradients": _exploding_gradients,
    "dead units": _dead_units,
}
_MILD: Symptoms = {"oversized logits": _oversized_logits}  # many recover from it
