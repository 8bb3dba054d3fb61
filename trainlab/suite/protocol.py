"""What a ranking trains: each workload as several studies, which are its independent searches."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trainlab.errors import TrainlabError, explain, unknown
from trainlab.study.level_spec import LevelSpec
from trainlab.study.settings import Study

BASELINES = {
    "momentum": "SGD with momentum",
    "adamw": "AdamW",
    "rmsprop": "RMSprop",
    "adagrad": "Adagrad",
    "muon": "Muon",
}
SIZES = ("small", "large")
SEARCHES, SEARCH_TRIALS, SEEDS_A_SEARCH = 5, 11, 2
_FEWEST_SEARCHES, _MOST_SEARCHES, _EVALUATIONS = 3, 100, 25
_FOLDER = Path(__file__).with_name("workloads")
_SET_BY_THE_RANKING = ("optimizer", "lr", "seeds", "search_trials", "search_seed", "combinations")

Workload = Study | str | Path  # a study, the name of one in the suite, or a TOML file


@dataclass(frozen=True)
class Protocol:
    searches: int = SEARCHES
    search_trials: int = SEARCH_TRIALS

    def __post_init__(self) -> None:
        if not _FEWEST_SEARCHES <= self.searches <= _MOST_SEARCHES:
            raise TrainlabError(
                f"--searches {self.searches}: give {_FEWEST_SEARCHES} to {_MOST_SEARCHES}"
            )

    def studies(self, workload: Study, optimizers: Sequence[LevelSpec]) -> list[Study]:
        own = {
            name: getattr(workload, name)
            for name in workload.model_fields_set.difference(_SET_BY_THE_RANKING)
        }
        own |= {"optimizer": optimizers, "search_trials": self.search_trials}
        own["evaluations"] = workload.evaluations or _EVALUATIONS
        studies = []
        for done in range(self.searches):
            seeds = range(done * SEEDS_A_SEARCH, (done + 1) * SEEDS_A_SEARCH)
            search = {
                "name": f"{workload.name}-{done + 1}",
                "search_seed": done + 1,
                "seeds": seeds,
            }
            studies.append(Study(**own | search).beside(workload.folder))
        return studies


@dataclass(frozen=True)
class Entry:
    """All that decides a ranking."""

    candidates: Sequence[LevelSpec]
    workloads: Sequence[Study]
    protocol: Protocol
    names: Mapping[str, str]
    takes_stored: bool  # the baselines that come with trainlab


def workloads(given: Sequence[Workload], size: str) -> list[Study]:
    """`suite`, which is also the default, stands for all of the built-in ones."""
    if size not in SIZES:
        raise TrainlabError(unknown("size", size, SIZES))
    suite = {path.stem: path for path in sorted((_FOLDER / size).glob("*.toml"))}
    found: list[Study] = []
    for each in given or ["suite"]:
        if isinstance(each, Study):
            found.append(each.beside(each.folder or Path.cwd()))
        elif isinstance(each, str) and not (Path(each).suffix or "/" in each):
            if (name := each.strip().lower()) not in ("suite", *suite):
                raise TrainlabError(unknown("workload", each, ["suite", *suite]))
            paths = suite.values() if name == "suite" else [suite[name]]
            found += [Study.read(path).beside(Path.cwd()) for path in paths]
        else:
            found.append(Study.read(Path(each)))
    for study in found:
        if axes := [axis for axis in study.axes if axis not in _SET_BY_THE_RANKING]:
            raise TrainlabError(
                f"a workload is one problem, but {study.name} lists several of {axes[0]}"
            )
        if study.include or study.include_on_cuda or study.engine == "both":
            raise TrainlabError(f"a workload is one study, but {study.name} brings others along")
        if sum(other.name == study.name for other in found) > 1:
            raise TrainlabError(f"two workloads are named '{study.name}'; give one another name")
    return found


def level(optimizer: Any) -> LevelSpec:
    """From what a study would take. Text may also be a table, as a study file writes it."""
    try:
        if isinstance(optimizer, str) and re.match(r"\s*\{", optimizer):
            optimizer = tomllib.loads(f"level = {optimizer}")["level"]
        return LevelSpec.model_validate(optimizer)
    except tomllib.TOMLDecodeError:
        example = """'{ name = "mine:Lion", weight_decay = 0.1 }'"""
        raise TrainlabError(f"{optimizer} is no table; write it as in {example}") from None
    except ValidationError as error:
        raise TrainlabError(f"optimizer: {explain(error, 'option', ())}") from None
