"""`trainlab predict`: from a results folder's best trial to labels for new examples."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from trainlab.analysis.choosing import best_trial
from trainlab.analysis.results import Results
from trainlab.study import Study
from trainlab.training.data.sheet import Dialect
from trainlab.training.device import choose_device
from trainlab.training.prediction import Predictor
from trainlab.training.rebuilding import Rebuilder


def predict(
    results: Results,
    examples: Any,
    own: Sequence[Study],
    where: Mapping[str, object],
    device: str,
    dialect: Dialect,
) -> pd.DataFrame:
    """The table's `attrs` say which trial that was."""
    trial, chosen = best_trial(results, where), choose_device(device)
    kept = results.weights(trial.cell, trial.seed), results.preprocessing(trial.cell, trial.seed)
    study = next(study for study in results.studies if study.name == trial.study)
    cell = next(cell for cell in study.cells if cell.cell == trial.cell)
    recipe = Rebuilder(own, chosen.type).for_predicting(study, cell)
    table = Predictor(recipe, int(trial.seed), *kept, chosen).table(examples, dialect)
    table.attrs = trial[[*(study.axes or ["model"]), "seed", "val_accuracy"]].dropna().to_dict()
    return table
