"""The gate's verdicts on a script that is unchanged or 10% slower, and what observing costs."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path
from statistics import median

import trainlab
from trainlab.gate.git import git
from trainlab.scripts import launching
from trainlab.scripts.observer.journal import Orders

_SCRIPT = Path(__file__).with_name("timed.py").read_text()
_WAITING = _SCRIPT.replace("SECONDS_A_BATCH = 0", "SECONDS_A_BATCH = 0.02")
# Each is the base's text and the new one's.
CHANGES = {
    "unchanged": (_SCRIPT, _SCRIPT),
    "model": (_SCRIPT, _SCRIPT.replace("BLOCKS = 10", "BLOCKS = 11")),
    "loader": (_WAITING, _WAITING.replace("= 0.02", "= 0.0222")),
}
_COMMAND = [sys.executable, "train.py", "{seed}"]
_RULES = trainlab.Rules(only=("speed", "memory"))  # a block more also learns differently


def measure(part: str, count: int, out: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="trainlab_") as folder, chdir(folder):
        Path("train.py").write_text(CHANGES[part][0])
        nobody = "-c", "user.name=trainlab", "-c", "user.email=trainlab@example.invalid"
        for words in [("init",), ("add", "."), (*nobody, "commit", "-m", "The base")]:
            git("cannot make a repository", *words, inside=folder)
        Path("train.py").write_text(CHANGES[part][1])
        start, places = time.monotonic(), [out / f"{part}-{number}" for number in range(count)]
        for place in (due := [each for each in places if not (each / "comparison.json").exists()]):
            script = trainlab.Script(_COMMAND)
            trainlab.regress(script, out=place, base="HEAD", rules=_RULES, progress=False)
    verdicts = Counter(json.loads((p / "comparison.json").read_text())["verdict"] for p in places)
    sides = [[trainlab.load(p / side).trials for side in ("base", "new")] for p in places]
    sizes = [new.step_ms.mean() / base.step_ms.mean() - 1 for base, new in sides]
    pairs = [len(base) for base, _ in sides]
    print(
        f"{part}: {dict(verdicts)}; a step changed by {median(sizes):+.1%} ({min(sizes):+.1%} to "
        f"{max(sizes):+.1%}), in {min(pairs)} to {max(pairs)} pairs of runs"
        + (f" and {(time.monotonic() - start) / len(due):.0f} s a comparison" if due else "")
    )


_EMPTY_STEPS = """
import statistics, time, torch
from torch.utils.data import DataLoader
model = torch.nn.Linear(4, 4)
optimizer, times = torch.optim.SGD(model.parameters(), 0.1), []
start = time.perf_counter()
for x in DataLoader(torch.ones(400, 4)):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
    times.append(time.perf_counter() - start)
    until = time.perf_counter() + 0.01
    while time.perf_counter() < until:
        torch.ones(2**20).sum()  # as a step of that length would, it empties the caches
    start = time.perf_counter()
print(1000 * statistics.fmean(sorted(times)[:-8]))
"""


def cost() -> None:
    """A step's own work is left out of the times, since its noise would hide so small a cost."""
    script, added = trainlab.Script([sys.executable, "-c", _EMPTY_STEPS]), []
    for _ in range(3):
        plain = subprocess.run(script.command, capture_output=True, text=True, check=True).stdout
        observed = launching.run(script, 0, Orders(times=True)).output
        added.append(float(observed.split()[-1]) - float(plain))
    print(f"Observing adds {median(added):.2f} ms to a step of 10 ms, of {added}")
