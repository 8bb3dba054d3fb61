"""Deciding which stored trials a combination may keep."""

from dataclasses import replace
from functools import cache, cached_property

from trainlab.engines.base import Cell
from trainlab.execution.completed import CompletedTrials
from trainlab.execution.rehearsal import Rehearsal
from trainlab.runtime import inputs
from trainlab.runtime.inputs import Input
from trainlab.store.folder import Store
from trainlab.store.records import digest


class Reuse:
    """What code reads late in training is known only afterwards, so no provenance can be worked
    out from it. Each trial stores it. If it has changed, the combination moves on to the next of
    a chain of provenances, and the earlier trials stay apart."""

    def __init__(self, store: Store | None, afresh: bool) -> None:
        self._store, self._afresh = store, afresh
        self._checksum = cache(inputs.checksum)

    @cached_property
    def _completed(self) -> CompletedTrials:
        return CompletedTrials(self._store)

    def settled(self, cell: Cell, rehearsal: Rehearsal) -> Cell:
        """Under the first provenance that has no trials, or whose trials would be the same now."""
        if not (self._afresh or cell.recipe.own_levels):
            return cell
        while (records := self._completed.inputs(cell)) is not None:
            stored = [(inputs.located(r, cell.recipe.folder), r.checksum) for r in records]
            if not self._afresh and self._still_holds(stored, rehearsal):
                return replace(cell, inputs={**dict(stored), **rehearsal.inputs})
            cell = replace(cell, provenance=digest([cell.provenance, "again"]))
        return replace(cell, inputs=rehearsal.inputs)

    def _still_holds(self, stored: list[tuple[Input, str]], rehearsal: Rehearsal) -> bool:
        now = rehearsal.inputs  # on a cluster, this is what the workers see
        unchanged = all(
            key[0] != "unobserved" and then == (now[key] if key in now else self._checksum(*key))
            for key, then in stored
        )
        # From another directory, or on another import path, the same names mean other files.
        found = {key for key in rehearsal.opened if now.get(key)}
        return unchanged and found <= dict(stored).keys()
