"""Running the user's code for a few updates in a fresh process, before anything is trusted.

A rehearsal shows what the code reads. Its checksum also covers what no observer sees, such as a
file that a compiled library opens.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch

from trainlab.components import user_code
from trainlab.components.models.odenet import solver_failures
from trainlab.engines.base import Cell, Pack, Trial
from trainlab.engines.fingerprints import of_learner
from trainlab.engines.loop import Loop
from trainlab.engines.reference import ReferenceLearner
from trainlab.errors import FAULTS, TrainlabError, Unsuited
from trainlab.execution.jobs import SPOILT, Job
from trainlab.execution.sizing import Sizer
from trainlab.execution.workers import Workers
from trainlab.runtime import inputs
from trainlab.runtime.constants import constants
from trainlab.runtime.device import release_memory
from trainlab.runtime.inputs import Input, Inputs
from trainlab.runtime.seeding import seeded
from trainlab.store.records import digest
from trainlab.tasks.scoring import split_scores

_UPDATES = 3  # an optimizer's momentum and averages do not show in the first
_SEED = 0


@dataclass(frozen=True)
class Rehearsal:
    parameters: int = 0
    checksum: str | None = None  # None if the code raised, as its trials then will
    refusal: str = ""
    notes: tuple[str, ...] = ()
    ending: str = ""  # if it took its process with it
    inputs: Inputs = field(default_factory=dict)
    opened: frozenset[Input] = frozenset()  # those that this very combination is seen to read
    constants: Mapping[str, str | None] = field(default_factory=dict)  # None if it changed one


def rehearsal_job(cell: Cell, device: torch.device, trains: bool = True) -> Job[Rehearsal]:
    return Job(partial(_rehearse_and_look, cell, device, trains), device, [cell])


def rehearse(
    cells: Sequence[Cell], device: torch.device, workers: Workers, first_time: bool = True
) -> dict[Cell, Rehearsal]:
    queue = deque(rehearsal_job(cell, device) for cell in cells)
    found: dict[Cell, Rehearsal] = {}
    made_a_cache = False
    with workers:
        for job, done in workers.finished(queue):
            (cell,) = job.cells
            ending = found[cell].ending if cell in found else done.ending or SPOILT * done.spoilt
            if done.ending and cell not in found:  # its size may still be had
                queue.append(rehearsal_job(cell, device, trains=False))
            found[cell] = replace(
                done.result or Rehearsal(), ending=ending, inputs=done.inputs, opened=done.opened
            )
            made_a_cache |= done.read_its_output
        if made_a_cache and first_time:  # such as a download, which every later run only reads
            workers.stop()
            return rehearse(cells, device, workers, first_time=False)
    return found


def forget_stale_modules(rehearsals: Mapping[Cell, Rehearsal]) -> bool:
    """Those that this process imported before an edit. It says whether there were any."""
    seen: dict[str, dict[Input, str]] = {}
    for cell, rehearsal in rehearsals.items():
        if all(level.by_name for level in cell.recipe.user_levels):
            for level in cell.recipe.user_levels:
                seen.setdefault(level.target, {}).update(rehearsal.inputs)
    return any([user_code.forget_if_stale(*each) for each in seen.items()])  # noqa: C419


def check_this_process(
    rehearsals: Mapping[Cell, Rehearsal],
    device: torch.device,
    workers: Workers,
    just_imported: Collection[Path],
) -> None:
    """Workers train, and this process times. The caller's modules may not be what is on disk."""
    loaded = user_code.users_modules()
    read = {file for each in rehearsals.values() for file in inputs.files(each.inputs)}
    here = constants(loaded[file] for file in read.intersection(loaded).difference(just_imported))
    if unlike := _unlike(here, rehearsals.values()):
        workers.stop()  # one that differs between fresh processes too, as a time does, was not set
        cells = [cell for cell, each in rehearsals.items() if not unlike.isdisjoint(each.constants)]
        again = rehearse(list({c.recipe.code_sources: c for c in cells}.values()), device, workers)
        if unlike := _unlike(here, [*rehearsals.values(), *again.values()]):
            raise TrainlabError(
                f"{min(unlike)} has another value in this process than in a fresh one, where "
                "trials run. Set it in its module, or pass it as an option; or if you have edited "
                "the module, restart Python"
            )
    samples = {
        tuple(level.identity for level in cell.recipe.user_levels): (cell, rehearsal)
        for cell, rehearsal in rehearsals.items()
        if rehearsal.checksum
        and any(
            f.suffix == ".py" and f not in just_imported for f in inputs.files(rehearsal.inputs)
        )
    }
    for cell, rehearsal in samples.values():
        own = _rehearse(cell, device).checksum
        if own != rehearsal.checksum and own == _rehearse(cell, device).checksum:
            names = " and ".join(level.target for level in cell.recipe.user_levels)
            raise TrainlabError(
                f"{names} trains otherwise in this process than in a fresh one, where trials run. "
                "If you edited a module or a file that it reads, restart Python. If you patched it "
                "or PyTorch, do that in the module, or pass an option. If it "
                "draws random numbers when imported, seed them"
            )
    release_memory(device)


def _unlike(here: Mapping[str, str], rehearsals: Iterable[Rehearsal]) -> set[str]:
    """The constants on which all the rehearsals agree, and this process does not."""
    seen = defaultdict(set)
    for rehearsal in rehearsals:
        for name in here.keys() & rehearsal.constants.keys():
            seen[name].add(rehearsal.constants[name])
    return {
        name for name, there in seen.items() if len(there) == 1 and not there & {here[name], None}
    }


def _rehearse_and_look(cell: Cell, device: torch.device, trains: bool) -> Rehearsal:
    before = constants(user_code.users_modules().values())
    rehearsal = _rehearse(cell, device, trains)
    after = constants(user_code.users_modules().values())
    kept = {name: value if after.get(name) == value else None for name, value in before.items()}
    return replace(rehearsal, constants=kept)


def _rehearse(cell: Cell, device: torch.device, trains: bool = True) -> Rehearsal:
    recipe = cell.recipe
    with recipe.switches():
        try:
            recipe.feed(cell.source, device)
            sizer = Sizer(device)
            found = Rehearsal(
                sizer.parameters(recipe, cell.source), notes=sizer.notes(recipe, cell.source)
            )
        except TrainlabError as error:
            return Rehearsal(refusal=str(error))
        except FAULTS:
            return Rehearsal()
        try:
            return replace(found, checksum=_first_updates(cell, device) if trains else None)
        except Unsuited as error:
            return Rehearsal(refusal=str(error))
        except FAULTS:
            return found


def _first_updates(cell: Cell, device: torch.device) -> str:
    recipe = replace(cell.recipe, compile=False)  # it would take far longer than the updates
    cell = replace(cell, recipe=recipe)
    pack = Pack((Trial(cell, "final", _SEED, recipe.untuned),), device)
    feed, learner = recipe.feed(cell.source, device), ReferenceLearner(pack)
    initial = of_learner(learner)
    with seeded(_SEED, "dropout", device=device), solver_failures():
        batch = next(feed.training(_SEED, epoch=1))
        if not recipe.deterministic:  # its updates would give another checksum every time
            return digest([initial, f"{learner.evaluate(batch).loss.item():.4g}"])
        loop = Loop(pack, learner, feed)
        loop.start_epoch(1)
        for size in feed.batch_sizes[:_UPDATES]:
            loop.update(size)
        scores = split_scores(recipe.objective(cell.source), [(learner.evaluate(batch), batch.y)])
    return digest([initial, of_learner(learner), scores])
