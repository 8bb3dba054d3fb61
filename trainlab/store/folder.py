"""A results folder. Records are only ever added, a whole file at a time.

trainlab.json       the format version, and the runs from oldest to newest
manifests/*.json    a run's studies, combinations and environment
trials/*.parquet    the trials of one finished pack, with their history and layers
timings/*.parquet   a few seconds' worth of timings
repeats/*.parquet   whether the trials that the gate trained twice gave the same bits
probes/*.parquet    the trials that `trainlab probe` watched, in full detail
scripts/*.parquet   one run of a script of the user's, with its updates
weights/*.npz       final weights with their preprocessing, where they are kept
checkpoints/        the state of long trials that have not finished
shard.json          a shard's receipt, once it has finished
reproduction.json   the claims that `trainlab reproduce` last ran, and in measurements/*.parquet
                    what they need beside their studies
"""

import hashlib
import json
import re
import time
import typing
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainlab.errors import TrainlabError, unknown
from trainlab.files import atomic_write
from trainlab.own_files import check_signature
from trainlab.store import migration
from trainlab.store.records import (
    FORMAT_VERSION,
    Manifest,
    MeasurementRecord,
    Preprocessing,
    ProbeRecord,
    Receipt,
    Record,
    RepeatRecord,
    ReproductionRecord,
    ScriptRunRecord,
    TimingRecord,
    TrialRecord,
    Weights,
)
from trainlab.store.schema import FORMAT_KEY, schema

Row = TrialRecord | TimingRecord | ProbeRecord | RepeatRecord | MeasurementRecord | ScriptRunRecord
Stored = type[Row]
R = typing.TypeVar("R", bound=Record)

FOLDERS: dict[Stored, str] = {
    TrialRecord: "trials",
    TimingRecord: "timings",
    ProbeRecord: "probes",
    RepeatRecord: "repeats",
    MeasurementRecord: "measurements",
    ScriptRunRecord: "scripts",
}
_RECEIPT, _REPRODUCTION = "shard.json", "reproduction.json"
# The names that trainlab gives. A folder that was shrunk for publishing has one part, 0.
_PART = re.compile(r"(\d{20}-[0-9a-f]{8}|0)\.parquet")
_WEIGHTS = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}-\d+\.npz")
_SMALL_FILES = {"use_dictionary": False, "write_statistics": False}  # they would only add to one
_PREPROCESSING = ".preprocessing"  # no module can have a weight of this name


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self._index = self.folder / "trainlab.json"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out of the folder."""
        lock = filelock.FileLock(self.folder / ".trainlab-lock", timeout=0)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise TrainlabError(
                f"another run is writing to {self.folder}; wait for it, or choose another folder"
            ) from None
        except OSError as error:
            raise TrainlabError(f"cannot keep results in {self.folder}: {error.strerror}") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def recording(self, manifest: Manifest) -> Iterator[None]:
        """Hold the folder, and make `manifest` its newest run."""
        with self.held():
            self.add_run(manifest)
            yield

    def add_run(self, manifest: Manifest) -> None:
        """For whoever holds the folder."""
        earlier = self.runs() if self.exists() else []
        _write_record(self._manifest_path(manifest.id), manifest)
        runs = [*(run for run in earlier if run != manifest.id), manifest.id]
        with atomic_write(self._index) as file:
            file.write(json.dumps({"format": FORMAT_VERSION, "runs": runs}).encode())

    def exists(self) -> bool:
        return self._index.is_file()

    def files(self) -> list[Path]:
        """All that make up the results, with the index last. Anything else here is the user's."""
        if not self.exists():
            return self._record_files()
        manifests = [self._manifest_path(run) for run in self.runs()]
        return [*self._record_files(), *manifests, self._index]

    def runs(self) -> list[str]:
        """The ids of the folder's runs, from oldest to newest."""
        if not self.exists():
            raise TrainlabError(f"{self.folder} holds no results: it has no {self._index.name}")
        with _reading(self._index, "restore it if it was trainlab's, or use another folder"):
            index = json.loads(self._index.read_bytes())
            if not 1 <= index["format"] <= FORMAT_VERSION:
                raise TrainlabError(
                    f"{self.folder} has format version {index['format']}, and this trainlab "
                    f"reads up to {FORMAT_VERSION}; upgrade trainlab"
                )
            return list(index["runs"])

    def newest(self) -> Manifest:
        return self.manifest(self.runs()[-1])

    def manifest(self, run: str) -> Manifest:
        runs = self.runs()
        if run not in runs:
            raise TrainlabError(unknown("run", run, runs))
        path = self._manifest_path(run)
        with _reading(path, "run the study again to rewrite it"):
            return Manifest.model_validate(migration.manifest(json.loads(path.read_bytes())))

    def add(self, records: Sequence[Row]) -> None:
        kind = type(records[0])
        table = pa.Table.from_pylist([record.model_dump() for record in records], schema(kind))
        name = f"{time.time_ns():020d}-{uuid.uuid4().hex[:8]}.parquet"
        with atomic_write(self.folder / FOLDERS[kind] / name) as file:
            pq.write_table(
                table, file, compression="zstd", write_page_checksum=True, **_SMALL_FILES
            )

    def parts(self, kind: Stored) -> list[Path]:
        """The files that hold one kind of record, oldest first."""
        return _named(self.folder / FOLDERS[kind], _PART)

    def read(
        self, kind: Stored, columns: Sequence[str], parts: Sequence[Path] | None = None
    ) -> pa.Table:
        """These columns of the records of every run, oldest first."""
        wanted = schema(kind).empty_table().select(columns)
        optional = {name for name, field in kind.model_fields.items() if not field.is_required()}
        tables = [wanted]
        for path in self.parts(kind) if parts is None else parts:
            with (
                _reading(path, "delete it and run the study again to replace what it held"),
                pq.ParquetFile(path, page_checksum_verification=True) as file,
            ):
                if FORMAT_KEY in (file.schema_arrow.metadata or {}):
                    table = file.read(columns, use_threads=False)
                else:
                    table = migration.read(file, wanted.schema)
                for name in optional.intersection(columns).difference(table.column_names):
                    added_since = [kind.model_fields[name].default] * len(table)
                    table = table.append_column(name, pa.array(added_since, wanted[name].type))
                tables.append(table.select(columns).cast(wanted.schema))
        return pa.concat_tables(tables)

    def rows(self, kind: Stored, columns: Sequence[str]) -> list[dict[str, Any]]:
        """As `read`, with a dictionary for each record."""
        rows = self.read(kind, columns).to_pylist(maps_as_pydicts="strict")
        return list(rows)

    def timings(
        self, machine: str | None, columns: Sequence[str], parts: Sequence[Path] | None = None
    ) -> pa.Table:
        """As `read`, of those that were taken on a manifest's `machine`."""
        stored = self.read(TimingRecord, [*columns, "machine"], parts)
        own = [each == machine for each in stored["machine"].to_pylist()]
        return stored.select(columns).filter(pa.array(own, pa.bool_()))

    def add_weights(self, trial: TrialRecord, weights: Weights, about: Preprocessing) -> None:
        arrays: dict[str, Any] = {**weights, _PREPROCESSING: about.model_dump_json().encode()}
        with atomic_write(self._weights_path(trial.cell, trial.provenance, trial.seed)) as file:
            np.savez(file, **arrays)

    def has_weights(self, cell: str, provenance: str, seed: int) -> bool:
        return self._weights_path(cell, provenance, seed).is_file()

    def weights(self, cell: str, provenance: str, seed: int) -> Weights:
        with self._kept(cell, provenance, seed) as arrays:
            return {name: arrays[name] for name in arrays if name != _PREPROCESSING}

    def preprocessing(self, cell: str, provenance: str, seed: int) -> Preprocessing:
        with self._kept(cell, provenance, seed) as arrays:
            if _PREPROCESSING not in arrays:
                raise TrainlabError("these weights lack their preprocessing; run the study again")
            stored = json.loads(arrays[_PREPROCESSING].item())
            return Preprocessing.model_validate(migration.preprocessing(stored))

    @contextmanager
    def _kept(self, cell: str, provenance: str, seed: int) -> Iterator[Any]:
        path = self._weights_path(cell, provenance, seed)
        with (
            _reading(path, "delete it and run the study again to replace it"),
            np.load(path, allow_pickle=False) as arrays,
        ):
            yield arrays

    def checksums(self) -> dict[str, str]:
        """Of each file of records or weights, by its path in the folder."""
        checksums = {}
        for path in self._record_files():
            with _reading(path, "fetch it again"), path.open("rb") as file:
                checksum = hashlib.file_digest(file, "sha256").hexdigest()
            checksums[path.relative_to(self.folder).as_posix()] = checksum
        return checksums

    def add_receipt(self, run: str, shard: str, timed: bool) -> None:
        receipt = Receipt(run=run, shard=shard, timed=timed, checksums=self.checksums())
        _write_record(self.folder / _RECEIPT, receipt)

    def receipt(self) -> Receipt | None:
        return _optional_record(self.folder / _RECEIPT, Receipt, "run the shard")

    def set_reproduction(self, record: ReproductionRecord) -> None:
        _write_record(self.folder / _REPRODUCTION, record)

    def reproduction(self) -> ReproductionRecord | None:
        path = self.folder / _REPRODUCTION
        return _optional_record(path, ReproductionRecord, "run `trainlab reproduce`")

    def has_verdicts(self) -> bool:
        """Whether `trainlab reproduce` is the last thing that ran here."""
        record = self.reproduction()
        return record is not None and record.run == (self.runs()[-1] if self.exists() else None)

    def copy(self, name: str, source: "Store") -> None:
        with atomic_write(self.folder / name) as file:
            file.write((source.folder / name).read_bytes())

    def _record_files(self) -> list[Path]:
        weights = _named(self.folder / "weights", _WEIGHTS)
        return [*weights, *(path for kind in FOLDERS for path in self.parts(kind))]

    def _manifest_path(self, run: str) -> Path:
        return self.folder / "manifests" / f"{run}.json"

    def _weights_path(self, cell: str, provenance: str, seed: int) -> Path:
        return self.folder / "weights" / f"{cell}-{provenance}-{seed}.npz"


def _named(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    return sorted(path for path in folder.glob("*") if pattern.fullmatch(path.name))


@contextmanager
def _reading(path: Path, remedy: str) -> Iterator[None]:
    damage = (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile)
    try:
        yield
    except (*damage, pa.ArrowException) as error:
        raise TrainlabError(f"{path} is damaged or missing; {remedy}") from error


def _write_record(path: Path, record: Record) -> None:
    if path.name in (_RECEIPT, _REPRODUCTION):  # a user may well have a file of such a name
        check_signature(path, f'{{"{next(iter(type(record).model_fields))}":'.encode())
    with atomic_write(path) as file:
        file.write(record.model_dump_json().encode())


def _optional_record(path: Path, kind: type[R], action: str) -> R | None:
    if not path.is_file():
        return None
    with _reading(path, f"if trainlab wrote it, {action} again"):
        return kind.model_validate_json(path.read_bytes())
