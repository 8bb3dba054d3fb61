"""What training hands to analysis. These classes are the stored format.

A change to them must leave every folder of an earlier format readable: see `migration`.
"""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from trainlab.errors import TrainlabError

FORMAT_VERSION = 2
PLAIN_ENGINE = "reference"  # `nn.Module` and `torch.optim`, one trial at a time
MOST_PROBED = 32  # combinations that one probe takes, and that a report draws

Phase = Literal["tune", "final"]
Status = Literal["ok", "diverged", "error"]
Precision = Literal["full", "default", "tf32", "bfloat16", "float16"]
Moment = Literal["initial", "trained"]
InputKind = Literal["file", "folder", "library", "variable", "unobserved"]
Settings = dict[str, str | bool | int | float | None]
Scores = dict[str, float]  # by their columns, such as "val_loss"; one that is missing is left out
# For each `cell`, its learning rate; or if more was tuned, that as "lr" with the rest.
Rates = Mapping[str, float | Mapping[str, float]]
Weights = Mapping[str, NDArray[np.floating[Any]]]


# The keys of an environment that change no trial's bits.
_INCIDENTAL = ("trainlab", "numpy", "git_commit", "git_dirty", "shard", "measured_for")
# Each of these makes a maths library choose other kernels.
KERNEL_VARIABLES = {
    "cpu": (
        "MKL_CBWR",
        "MKL_ENABLE_INSTRUCTIONS",
        "ONEDNN_DEFAULT_FPMATH_MODE",
        "ONEDNN_MAX_CPU_ISA",
    ),
    "cuda": ("CUBLAS_WORKSPACE_CONFIG", "NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
}
# Those that change none of a portable trial's bits.
_OF_THE_MACHINE = (
    *("device_name", "cpu", "cpu_instructions", "system", "python"),
    *KERNEL_VARIABLES["cpu"],
)


def deciding(environment: Mapping[str, Any], portable: bool = False) -> dict[str, Any]:
    """What can change a trial's bits or its times; or the bits of a `portable` one."""
    ignored = (*_INCIDENTAL, *_OF_THE_MACHINE) if portable else _INCIDENTAL
    facts = {key: value for key, value in environment.items() if key not in ignored}
    if portable:  # without its build, such as +cpu
        facts["torch"] = re.split("[+ ]", facts["torch"])[0]
    return facts


def digest(value: object) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def stack_signature(settings: Settings) -> tuple[object, ...]:
    """An engine that stacks can train combinations together if their signatures are equal."""
    free = ("init", "optimizer", "lr", "tune_on")
    return tuple(level for setting, level in settings.items() if setting not in free)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Keyed(Record):
    cell: str  # a digest of the settings, which pairs a combination across runs
    provenance: str  # a digest of everything else that decides its bits, and so its reuse


KEYS = list(Keyed.model_fields)
TRIAL_KEYS = [*KEYS, "phase", "seed", "lr", "search_trial"]


class Metric(Record):
    """All that the tables, the report and the gate know of one."""

    name: str
    higher_is_better: bool = False
    percent: bool = False  # it lies from 0 to 1, and is shown in percent
    relative: bool = True  # a change counts in percent of its value, and not in points
    margin: float = 2  # the change that the gate allows

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    @property
    def train(self) -> str:
        return f"train_{self.name}"

    @property
    def val(self) -> str:
        return f"val_{self.name}"

    @property
    def test(self) -> str:
        return f"test_{self.name}"

    def check_target(self, target: float | None) -> None:
        if target is not None and not (0 < target <= 1 if self.percent else math.isfinite(target)):
            wanted = "a fraction, such as 0.9" if self.percent else "a finite number"
            raise TrainlabError(f"the target is {target:g}; give the {self.name} as {wanted}")


def share_metric(name: str) -> Metric:
    return Metric(name=name, higher_is_better=True, percent=True, relative=False, margin=1)


LOSS, ACCURACY = Metric(name="loss"), share_metric("accuracy")


class EpochRecord(Record):
    epoch: int
    step: int
    scores: Scores
    nfe_forward: float | None = None
    nfe_backward: float | None = None


class StepRecord(Record):
    step: int
    scores: Scores  # of its batch, such as "loss"; or of an evaluation, such as "val_loss"


class LayerRecord(Record):
    moment: Moment
    layer: int
    name: str
    input_mean: float
    input_std: float
    output_mean: float
    output_std: float
    gradient_mean_abs: float
    gradient_std: float
    unit_variance: float | None = None  # of each output over the batch, averaged
    saturated: float | None = None  # these two are of the activation that follows
    dead: float | None = None


class UnwatchedRecord(Record):
    """A layer that has no `LayerRecord`."""

    moment: Moment
    name: str  # empty for the whole network
    reason: str


class InputRecord(Record):
    """Something that the user's code loaded or read."""

    kind: InputKind
    name: str  # a file's path starts at the study's folder
    checksum: str  # empty if there was no such thing


class TrialRecord(Keyed):
    phase: Phase
    seed: int
    lr: float
    status: Status
    engine: str
    search_trial: int = 0  # its number in its search, from 1
    hyperparameters: dict[str, float] = {}  # those that a search chose beside the rate
    search_luck: tuple[float, ...] = ()  # what other tuning seeds would add to its metric
    scores: Scores = {}
    nfe_forward: float | None = None
    nfe_backward: float | None = None
    diverged_step: int | None = None
    fingerprint: str | None = None
    named_fingerprint: str | None = None  # it covers the layers' names too, as format 1's does
    draws: str | None = None  # a hash of the initial weights and the first epoch's batches
    message: str | None = None
    graphed: bool | None = None  # whether its steps were replayed as a CUDA graph
    trained_on: str | None = None  # the processor, if it is a baseline that came with trainlab
    history: tuple[EpochRecord, ...] = ()
    evaluations: tuple[StepRecord, ...] = ()
    layers: tuple[LayerRecord, ...] = ()
    unwatched: tuple[UnwatchedRecord, ...] = ()
    inputs: tuple[InputRecord, ...] = ()


class RepeatRecord(Keyed):
    """A final trial that the gate trained a second time, in another process."""

    seed: int
    same: bool  # bit for bit


class FlowRecord(Record):
    step: int  # updates made so far
    layer: int
    name: str
    activation_mean: float
    activation_std: float
    gradient_mean_abs: float


class HistogramRecord(Record):
    moment: Moment
    layer: int
    name: str
    of: Literal["activation", "gradient"]
    mean: float
    std: float
    low: float
    high: float
    counts: tuple[int, ...]  # in equal bins from low to high


class BlockRecord(Record):
    moment: Moment
    block: int  # 0 is the first block's input
    variance: float


class FilterRecord(Record):
    moment: Moment
    unit: int
    shape: tuple[int, ...]  # channels first
    weights: tuple[float, ...]


class ProbeRecord(Keyed):
    """A final trial in full detail."""

    seed: int
    fingerprint: str | None
    curves: tuple[StepRecord, ...]
    flow: tuple[FlowRecord, ...]
    histograms: tuple[HistogramRecord, ...]
    blocks: tuple[BlockRecord, ...]
    filters: tuple[FilterRecord, ...]


class Sample(Record):
    """One time, and how fast the machine was running when it was taken."""

    engine: str
    step_ms: float  # on an engine that stacks, a stack's step divided among its models
    yardstick_ms: float
    graphed: bool | None = None


class TimingRecord(Keyed):
    weights: Moment
    pass_number: int  # a 1 starts a new series, which replaces the last
    seed: int
    status: Status
    timed_at: str
    step_ms: float | None = None
    step_ms_min: float | None = None
    step_ms_q1: float | None = None
    step_ms_q3: float | None = None
    rounds: int | None = None
    inference_ms: float | None = None
    compile_seconds: float | None = None
    examples_per_second: float | None = None
    peak_bytes: int | None = None
    step_nfe_forward: int | None = None
    step_nfe_backward: int | None = None
    device_load: float | None = None
    overhead_bound: bool | None = None
    threads: int | None = None
    deterministic: bool | None = None
    tf32: bool | None = None
    flush_denormal: bool | None = None
    message: str | None = None
    sitting: str | None = None  # set by the gate; two sides that share it were interleaved
    samples: tuple[Sample, ...] = ()
    machine: str | None = None  # a timing counts only in the runs whose manifest has the same


class UpdateRecord(Record):
    """One of a script's. On CUDA its times are those of the card's queue."""

    update: int
    loss: float | None  # summed over its backward passes, without a GradScaler's scale
    optimizer: int | None  # the first that stepped, by its place among those that were made
    data_ms: float
    forward_ms: float  # with all that is in no other phase
    backward_ms: float
    optimizer_ms: float
    peak_bytes: int  # so far
    yardstick_ms: float


class ChecksumRecord(Record):
    """Of one of a script's updates, in the order in which a difference spreads."""

    update: int
    batch: str
    random_state: str  # of the global generators that it drew from
    gradients: str
    weights: str


class ScriptRunRecord(Record):
    run: str
    seed: int
    status: Status
    message: str | None = None
    log: str = ""  # the file in the folder that has its output
    sitting: str | None = None  # set by the gate: how the sides were interleaved, and when
    scores: Scores = {}
    updates: tuple[UpdateRecord, ...] = ()
    checksums: tuple[ChecksumRecord, ...] = ()  # of another run on this seed


class ScriptRecord(Record):
    command: list[str]
    steps: int | None = None
    work: dict[str, int] = {}  # the operators, flops and bytes of a step


class Columns(Record):
    """How a table's columns become features."""

    names: tuple[str, ...]
    categories: dict[str, tuple[str, ...]] = {}  # each becomes an indicator
    fill: float | None = None  # for an empty cell
    decimal_comma: bool = False  # where the study had to say so
    medians: dict[str, float] = {}  # of the training rows, for an empty cell if there is no `fill`
    without_header: tuple[int, int] | None = None  # such a file's width, and its label's number


class Legend(Record):
    """What a data set's numbers stand for."""

    classes: tuple[str, ...]
    columns: Columns | None = None


class TensorSpec(Record):
    """One of a model's inputs, for one example."""

    shape: tuple[int, ...]
    dtype: Literal["float", "int64", "int32", "int16", "int8", "uint8", "bool"] = "float"
    keyword: str | None = None


class Preprocessing(Legend):
    """Kept with a trial's weights: the way from a file to its inputs, and from outputs back."""

    task: dict[str, Any]  # its name, and what it learned from the training targets
    inputs: tuple[TensorSpec, ...]
    shape: tuple[int, ...]  # of the first
    pixels: bool  # whether the inputs were bytes
    code: dict[str, str] = {}  # a digest of each of the user's levels that the network is built of
    response: tuple[float, ...] = ()  # such a network's logits for a fixed, made-up input
    scaling: str
    mean: tuple[float, ...] = ()  # of each channel, where the scaling is `standard`
    std: tuple[float, ...] = ()


class CellRecord(Keyed):
    settings: Settings
    engine: str
    stack_size: int | None  # recorded where it is fixed, which is on CUDA
    parameters: int
    updates: int
    classes: int  # 0 if the targets are no classes
    trivial: Scores  # of the best answer that needs no look at the inputs
    usual_lr: float | None = None  # where its search starts, if it has one
    follows: str | None = None  # the `cell` whose search chose for it
    ranges: dict[str, tuple[float, float]] = {}  # of what is searched beside the rate
    deterministic: bool = True
    owner: str | None = None  # its study, where another has the same names for other things
    init_by_name: bool = True  # whether a layer's draws follow from its name, or from its place
    portable: bool = False  # whether any processor gives its bits; its provenance then names none


class StudyRecord(Record):
    name: str
    description: str
    task: str
    trivial: str  # the answer that needs no look at the inputs, in words
    metric: Metric  # what is ranked, reported and gated
    tracked: Metric  # the task's own, which is also scored in training
    seeds: list[int]
    axes: list[str]
    levels: dict[str, dict[str, dict[str, Any]]]  # setting → label → every option's value
    cells: list[CellRecord]
    written: dict[str, Any] | None = None  # the settings of a study file that gives these cells
    folder: str | None = None  # where its paths start, if it reads the user's files
    target: float | None = None
    evaluations: int = 0
    spare_seeds: list[int] = []  # a baseline's, which count only if the new side needs them
    command: list[str] | None = None  # the user's script, if that did the training
    notes: dict[str, list[str]] = {}  # what was read, left out or replaced, by a level's label

    @property
    def metrics(self) -> list[Metric]:
        """All that its trials are scored by."""
        return list({each.name: each for each in (LOSS, self.tracked, self.metric)}.values())

    @property
    def tuned(self) -> list[str]:
        """The columns of what its searches choose beside the rate."""
        return list(dict.fromkeys(name for cell in self.cells for name in cell.ranges))

    @property
    def scores(self) -> list[str]:
        """Their columns."""
        held_out = [getattr(each, split) for split in ("val", "test") for each in self.metrics]
        return [LOSS.train, self.tracked.train, *held_out]


class RankingRecord(Record):
    """How the studies of `trainlab rank` belong together."""

    workloads: dict[str, list[str]]  # each one's studies, which are its independent searches
    search_trials: int
    candidates: list[str]  # the labels of the optimizers that are no baselines
    names: dict[str, str]  # to be shown, by an optimizer's label or a workload's name


class Manifest(Record):
    """One run: which combinations it wants, and under which provenance."""

    started: datetime
    environment: dict[str, Any]
    studies: list[StudyRecord]
    # A digest of the environment. Runs on two machines can share their trials, but never a time.
    machine: str | None = None
    script: ScriptRecord | None = None  # in place of studies
    ranking: RankingRecord | None = None

    @property
    def portable(self) -> bool:
        return all(cell.portable for study in self.studies for cell in study.cells)

    def covers(self, other: "Manifest") -> bool:
        """Whether every trial that `other` wants is one of this run's."""
        return other._finals() <= self._finals()

    def _finals(self) -> set[tuple[str, str, int]]:
        return {(c.cell, c.provenance, n) for s in self.studies for c in s.cells for n in s.seeds}

    @property
    def id(self) -> str:
        if self.script:  # nothing of it is ever reused
            return digest(self.started.isoformat())[:8]
        return digest([self.work, self.machine])[:8] if self.machine else self.work

    @property
    def work(self) -> str:
        """A digest of the trials that it wants, wherever they train."""
        return digest(
            [
                [study.name, study.seeds, [[cell.cell, cell.provenance] for cell in study.cells]]
                for study in self.studies
            ]
        )[:8]


class Receipt(Record):
    """What a shard's folder held when it finished. Artifact stores lose and damage files."""

    run: str
    shard: str
    timed: bool
    checksums: dict[str, str]


class Reading(Record):
    series: str
    x: float
    quantity: str
    value: float


class MeasurementRecord(Record):
    """One seed of what a claim needs beside its studies."""

    name: str
    provenance: str
    seed: int
    readings: tuple[Reading, ...] = ()
    error: str | None = None  # a traceback


class ReproductionRecord(Record):
    """What `trainlab reproduce` last set out to do in a folder."""

    claims: list[str]
    full: bool
    environment: dict[str, Any]
    run: str | None  # the folder's newest
    trains: bool  # whether that run is its own
    measurements: dict[str, str]  # the provenance of each, by name
    seeds: dict[str, list[int]] = {}  # of each measurement, since 0.11
    skipped: dict[str, str]  # why, by the name of a study or a measurement
    earlier: list["ReproductionRecord"] = []  # each with the claims that it was the last to run
