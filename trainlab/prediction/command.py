"""`trainlab predict`: from a results folder's best trial to labels for new examples."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from trainlab.analysis.results import Results
from trainlab.components import user_code
from trainlab.data.tables.table import Dialect
from trainlab.engines.recipe import Recipe
from trainlab.errors import TrainlabError
from trainlab.execution.rebuilding import Rebuilder
from trainlab.prediction.choosing import best_trial
from trainlab.prediction.examples import NewExamples
from trainlab.prediction.predictor import Predictor
from trainlab.runtime import inputs
from trainlab.runtime.device import choose_device
from trainlab.study.settings import Study


def predict(
    results: Results,
    examples: Any,
    own: Sequence[Study],
    where: Mapping[str, object],
    device: str,
    dialect: Dialect,
    id_column: str | None = None,
    probabilities: bool = False,
) -> pd.DataFrame:
    """The table's `attrs` say which trial that was, and have `notes` on any gaps."""
    trial, chosen = best_trial(results, where), choose_device(device)
    kept = results.weights(trial.cell, trial.seed), results.preprocessing(trial.cell, trial.seed)
    study = next(study for study in results.studies if study.name == trial.study)
    cell = next(cell for cell in study.cells if cell.cell == trial.cell)
    recipe = Rebuilder(own, chosen.type).for_predicting(study, cell)
    _check_files(recipe, results.inputs[results.inputs.cell == trial.cell], bool(kept[1].response))
    new = NewExamples(kept[1], recipe.task.per_token, id_column)
    predictor = Predictor(recipe, int(trial.seed), *kept, chosen)
    table = predictor.table(new.batches(examples, dialect), probabilities)
    if (name := id_column or "ImageId") in table:
        raise TrainlabError(f"the predictions have a column '{name}' already; rename yours")
    table.insert(0, name, range(1, len(table) + 1) if new.ids is None else new.ids)
    table.attrs = trial[[*(study.axes or ["model"]), "seed", study.metric.val]].dropna().to_dict()
    table.attrs |= {"notes": new.notes} if new.notes else {}
    return table


def _check_files(recipe: Recipe, read: pd.DataFrame, has_response: bool) -> None:
    """The modules that training loaded, but for those that hold only an optimizer, say. Other files
    count only where the network's output cannot show whether a change matters."""
    others = {level.target for level in recipe.user_levels} - recipe.network_code.keys()
    modules = set(map(user_code.module_of, others))
    spared = {file for file, each in user_code.users_modules().items() if each.__name__ in modules}
    for row in read[read.kind == "file"].itertuples() if recipe.network_code else ():
        path = Path(inputs.located(row, recipe.folder)[1])
        counts = path not in spared and (path.suffix == ".py" or not has_response)
        if counts and inputs.file_checksum(path) not in ("", row.checksum):
            raise TrainlabError(
                f"{path} has changed since these weights were kept; run the study again, or "
                "restore it"
            )
