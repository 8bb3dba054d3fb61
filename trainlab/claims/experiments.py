"""What a claim needs done: a study trained, or a small measurement beside the studies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trainlab.study.settings import Study


@dataclass(frozen=True, eq=False)
class Training:
    name: str
    settings: Mapping[str, Any]  # those of the default budget
    full: Mapping[str, Any] = field(default_factory=dict)  # what `--full` changes
    shortened: str = ""  # how the default budget falls short of the source, if it does
    only_full: bool = False
    full_needs_gpu: bool = False
    probed: Mapping[str, object] | None = None  # which combinations, as for `trainlab probe`
    probes_every_seed: bool = False
    once_part_of: str = ""  # the study that holds its combinations in older results

    def study(self, full: bool) -> Study:
        return Study(**{**self.settings, **(self.full if full else {}), "name": self.name})


@dataclass(frozen=True, eq=False)
class Measurement:
    name: str
    function: str  # "module:function" in `measurements`, which is imported only to run it
    seeds: Sequence[int] = (0,)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    full: Mapping[str, Any] = field(default_factory=dict)
    shortened: str = ""
    uses: Sequence["Experiment"] = ()
    timed: bool = False  # so it runs while nothing else does
    long: bool = False  # so it starts first, and the short ones fill the workers' last gaps

    @property
    def runs_alone(self) -> bool:
        """After the others, whose readings it may then use."""
        return self.timed or any(isinstance(each, Measurement) for each in self.uses)

    def keywords(self, full: bool) -> dict[str, Any]:
        return {**self.arguments, **(self.full if full else {})}


Experiment = Training | Measurement


def with_prerequisites(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Each once, and after those that it uses."""
    found: dict[Experiment, None] = {}
    for experiment in experiments:
        uses = experiment.uses if isinstance(experiment, Measurement) else ()
        found |= dict.fromkeys([*with_prerequisites(uses), experiment])
    return list(found)
