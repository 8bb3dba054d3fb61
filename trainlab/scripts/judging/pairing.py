"""The runs that both sides finished."""

import numpy as np
from scipy.sparse import csr_array

from trainlab.analysis.recording import Recording
from trainlab.errors import last_line
from trainlab.gate.judge.estimates import Estimates, Floats, Floor, over_values
from trainlab.gate.judge.verdict import Part
from trainlab.wording import plural

_ASSUMED_RUNS = 4  # what the noise that is assumed is worth, beside that which the runs show


class Pairing:
    def __init__(self, base: Recording, new: Recording) -> None:
        self.recordings = base, new
        ended = [run.trials[run.trials.status != "error"].set_index("seed") for run in (base, new)]
        self.seeds = ended[0].index.intersection(ended[1].index)
        self.base, self.new = (each.loc[self.seeds] for each in ended)
        self.updates = [run.updates[run.updates.seed.isin(self.seeds)] for run in (base, new)]

    def coverage(self) -> Part:
        doubts = [
            f"on the {side} side, {last_line(failed.message.iloc[0])}. Its output is in "
            f"{run.folder / failed.log.iloc[0]}"
            for side, run in zip(("base", "new"), self.recordings, strict=True)
            if len(failed := run.trials[run.trials.status == "error"])
        ]
        if not (doubts or len(self.seeds)):
            doubts = ["the sides share no seed"]
        return Part("runs", f"{plural(len(self.seeds), 'run')} on both sides", doubts=doubts)


def mean_of(harms: Floats, noise: float, noisy: int | None = None) -> Estimates:
    """`noise` is assumed for each of the `noisy` ones, until they show their own."""
    count = np.array([len(harms) if noisy is None else noisy], float)
    floor = Floor(noise, 0, _ASSUMED_RUNS)
    return over_values(csr_array(np.ones((1, 1))), harms[None], floor, count)
