"""Where a run came from, and the command that makes it again."""

import shlex
from collections.abc import Iterator, Mapping

import pandas as pd
import tomli_w

from trainlab.analysis.results import Results, of_study
from trainlab.reporting.document import (
    Block,
    Command,
    Heading,
    Paragraph,
    Table,
    code,
    printable,
    slugs,
)
from trainlab.store.records import StudyRecord
from trainlab.study.settings import Study, built_in_file
from trainlab.wording import MISSING


def environments(facts: Mapping[str, Mapping[str, object]]) -> Table:
    """A column for each run."""
    columns = {
        title: {name: code(_spelled(value)) for name, value in own.items() if value is not None}
        for title, own in facts.items()
    }
    table = pd.DataFrame(columns).fillna(MISSING).rename_axis(" ").reset_index()
    return Table(table, labels=table.shape[1])


def facts(run: Results) -> dict[str, object]:
    return {"run": run.run, **run.environment}


def _spelled(value: object) -> object:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {each}" for name, each in value.items())
    return value


def origin(results: Results) -> Iterator[Block]:
    yield Heading(2, "Environment")
    yield environments({"value": facts(results)})
    if commands := list(_commands(results)):
        where = " In the folder of this report" if study_files(results) else " With trainlab"
        yield Paragraph(f"{where}, in the environment above, this makes the run again:")
        yield Command(commands)
    if any(
        ":" in label for s in results.studies for labels in s.levels.values() for label in labels
    ):
        yield Paragraph("The modules of the custom levels must be on the import path.")
    if any(study.folder for study in results.studies):
        yield Paragraph("Your data files must lie beside the study file, as they did.")
    yield Paragraph(f"{code('trainlab verify RESULTS')} checks the stored trials bit for bit.")


def study_files(results: Results) -> dict[str, str]:
    """The text of each study that is not built in, by its path beside the report."""
    return {
        source: tomli_w.dumps({**(study.written or {}), "name": study.name})
        for study, source in _sources(results)
        if source.endswith(".toml")
    }


def _sources(results: Results) -> Iterator[tuple[StudyRecord, str]]:
    studies = [study for study in results.studies if study.written]
    for study, slug in zip(studies, slugs([study.name for study in studies]), strict=True):
        built_in = Study.read(study.name) if built_in_file(study.name) else None
        # One that includes others would bring them a second time.
        alone = built_in and not (built_in.include or built_in.include_on_cuda)
        same = built_in and alone and built_in.written == study.written
        yield study, study.name if same else f"reproduce/{slug}.toml"


def _commands(results: Results) -> Iterator[str]:
    sources, cells = list(_sources(results)), results.cells
    options = ["--device", results.environment["device"]]
    given = {cell.cell for s, _ in sources for cell in s.cells if cell.usual_lr is None}
    if (cells.cell.isin(given) & cells.tune_on.notna()).any():
        options += ["--rates-from", "RESULTS"]
    if sources and not results.timings.empty:
        yield _line("bench", *(source for _, source in sources), *options, "--out", "again")
        return
    for number, (study, source) in enumerate(sources, start=1):
        out = "again" if len(sources) == 1 else f"again-{number}"
        probed = results.environment.get("measured_for") == "probe"
        where = _choices(study, of_study(cells, study)) if probed else []
        yield _line("probe" if probed else "run", source, *where, *options, "--out", out)


def _choices(study: StudyRecord, cells: pd.DataFrame) -> Iterator[str]:
    """The options of a probe that took only some of its study's levels."""
    for setting, levels in Study(**study.written or {}).given.items():
        if 0 < cells[setting].nunique() < len(levels):
            for level in cells[setting].unique():
                yield from ("--where", f"{setting}={level}")


def _line(*arguments: str) -> str:
    return shlex.join(["trainlab", *map(printable, arguments)])
