"""Runs the parts that are asked for, and prints each one's table."""

import tempfile
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer

from benchmarks.speed.cases import time_cases
from benchmarks.speed.commands import watch_run
from benchmarks.speed.race import race
from trainlab import Study, TrainlabError
from trainlab.execution.provenance import Machine, this_machine


class Part(StrEnum):
    grid = "grid"
    cifar10 = "cifar10"
    timing = "timing"
    workers = "workers"
    scale = "scale"


def _settings(study: str, **changes: Any) -> dict[str, Any]:
    return Study.read(study).model_dump(mode="json", exclude_unset=True) | changes


def _ratios(
    settings: dict[str, Any], machine: Machine, folder: Path, jax: bool = False
) -> pd.DataFrame:
    seconds = race(Study(**settings), machine, folder, jax)
    seconds.loc["all"] = seconds.sum()
    table = seconds[["trials"]].astype(int)
    table["trainlab s"] = seconds.trainlab
    table["trainlab ms a trial"] = 1000 * seconds.trainlab / seconds.trials
    if seconds.kernels.all():  # the compiled engine's
        table["host ms a trial"] = 1000 * (seconds.trainlab - seconds.kernels) / seconds.trials
    for baseline in ("plain", "tuned", "loader", "vmap"):
        table[f"× {baseline}"] = seconds[baseline] / seconds.trainlab
    if jax:
        table["× jax"] = seconds.jax / seconds.trainlab
        table["jax ms a trial"] = 1000 * seconds.jax / seconds.trials
        table["jax compile s"] = seconds.jax_compiling
        table["jax cores"] = seconds.jax_cpu / seconds.jax_wall
    table["% of matmul rate"] = 100 * seconds.matmul / seconds.trainlab
    return table.reset_index()


def grid(machine: Machine, folder: Path) -> pd.DataFrame:
    return _ratios(_settings("short-grid"), machine, folder, jax=machine.device.type == "cpu")


def cifar10(machine: Machine, folder: Path) -> pd.DataFrame:
    shortened = {"activation": ["tanh", "relu"], "lr": [0.001, 0.003], "epochs": 1, "seeds": [0]}
    return _ratios(_settings("cifar10-grid", **shortened), machine, folder)


def timing(machine: Machine, folder: Path) -> pd.DataFrame:
    studies = [Study.read(name) for name in ("grid", "resnet-vs-odenet")]
    return pd.DataFrame([time_cases(studies, machine, folder)])


def workers(machine: Machine, folder: Path) -> pd.DataFrame:
    settings, device = _settings("short-grid"), machine.device.type
    table = pd.DataFrame(watch_run(settings, device, n, folder / str(n)) for n in (0, 2))
    table.insert(3, "speed-up", table.seconds[0] / table.seconds)
    return table.loc[:, :"parent MB"]


def scale(machine: Machine, folder: Path) -> pd.DataFrame:
    """One epoch is the harder test: what is not training counts for five times as much."""
    studies = [
        _settings(
            "short-grid", epochs=1, temperature=[1 + step / 100 for step in range(1, times + 1)]
        )
        for times in (1, 10)
    ]
    device = machine.device.type
    return pd.DataFrame(watch_run(s, device, 2, folder / str(n)) for n, s in enumerate(studies))


_PARTS: dict[Part, Callable[[Machine, Path], pd.DataFrame]] = {
    Part.grid: grid,
    Part.cifar10: cifar10,
    Part.timing: timing,
    Part.workers: workers,
    Part.scale: scale,
}


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="By default, all.")] = None,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda")] = "auto",
) -> None:
    """Measure trainlab against its baselines, and how a run scales."""
    try:
        machine = this_machine(device)
        print("Device {device}: {device_name}, PyTorch {torch}".format_map(machine.environment))
        for part in parts or Part:
            with tempfile.TemporaryDirectory(prefix="trainlab_") as folder:
                table = _PARTS[part](machine, Path(folder))
            print(
                f"\n{part}\n{table.to_string(index=False, float_format='{:.2f}'.format)}",
                flush=True,
            )
    except TrainlabError as error:
        typer.echo(f"speed: {error}", err=True)
        raise typer.Exit(2) from None


if __name__ == "__main__":
    typer.run(main)
