"""The runs of a script that trainlab observed, as pandas tables."""

import math
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import pandas as pd

from trainlab.analysis.results import Results
from trainlab.errors import TrainlabError, unknown
from trainlab.store.records import ChecksumRecord, ScriptRunRecord, UpdateRecord

TABLES = ("trials", "updates", "checksums")
CHECKSUMS = [name for name in ChecksumRecord.model_fields if name != "update"]
PHASES = ["data_ms", "forward_ms", "backward_ms", "optimizer_ms"]
_LAST_SHARE = _WARM_UP_SHARE = 0.1
_LEAST_WARM_UP = 2


class Recording(Results):
    """A trial is one run of the script."""

    usual_table = "trials"

    def __init__(self, folder: str | Path, run: str | None = None) -> None:
        super().__init__(folder, run)
        script = self._store.manifest(self.run).script
        assert script
        self.script = script
        stored = self._store.rows(ScriptRunRecord, list(ScriptRunRecord.model_fields))
        self._rows = [row for row in stored if row["run"] == self.run]

    def __repr__(self) -> str:
        return f"<Recording of a script on {self.device}, in {self.folder}>"

    def table(self, name: str) -> pd.DataFrame:
        if name not in TABLES:
            raise TrainlabError(unknown("table of a script's", name, TABLES))
        return getattr(self, name)

    @cached_property
    def updates(self) -> pd.DataFrame:
        """A row for each trial and update."""
        rows = [
            {
                "seed": row["seed"],
                **each,
                "warm_up": each["update"] <= _warm_up(len(row["updates"])),
            }
            for row in self._rows
            for each in row["updates"]
        ]
        table = pd.DataFrame(rows, columns=["seed", *UpdateRecord.model_fields, "warm_up"])
        table = table.astype({"loss": float, "optimizer": "Int64", "warm_up": bool})
        return table.assign(step_ms=table[PHASES].sum(axis=1).astype(float))

    @cached_property
    def checksums(self) -> pd.DataFrame:
        """A row for each trial and update, if they were asked for."""
        rows = [{"seed": row["seed"], **each} for row in self._rows for each in row["checksums"]]
        return pd.DataFrame(rows, columns=["seed", *ChecksumRecord.model_fields])

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each. Its times are means over the updates after the warm-up."""
        rows = []
        for row in self._rows:
            own = self.updates[self.updates.seed == row["seed"]]
            rows.append(
                {
                    **{name: row[name] for name in ("seed", "status")},
                    "updates": len(own),
                    "train_loss": _last_loss(own),
                    **own[["step_ms", *PHASES]][~own.warm_up].mean(),
                    "peak_bytes": own.peak_bytes.max(),
                    **{name: row[name] for name in ("sitting", "message", "log")},
                }
            )
        table = pd.DataFrame(rows)
        scores = self.scores.rename(columns=lambda name: name + "_logged" * (name in table))
        return table.join(scores, on="seed")

    @cached_property
    def scores(self) -> pd.DataFrame:
        """What the script logged or printed, by seed."""
        seeds = [row["seed"] for row in self._rows]
        return pd.DataFrame([row["scores"] for row in self._rows], seeds, dtype=float)

    def refuse(self) -> NoReturn:
        raise TrainlabError(f"{self.folder} holds a script's runs, and this needs a study's")

    def _each_study(self, table_of: object) -> NoReturn:
        self.refuse()

    _planned = _settings = cells = property(refuse)


def _warm_up(updates: int) -> int:
    return max(_LEAST_WARM_UP, int(_WARM_UP_SHARE * updates))


def _last_loss(updates: pd.DataFrame) -> float:
    """One batch's is noisy. Of optimizers that take turns, it is that of the first one made."""
    last = updates.tail(max(2, math.ceil(_LAST_SHARE * len(updates)))).dropna(subset="optimizer")
    return float(last.loss[last.optimizer == last.optimizer.min()].mean(skipna=False))
