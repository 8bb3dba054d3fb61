"""python -m benchmarks.gpu_check [STAGE...]: accept a new card. It resumes in --out."""

import argparse
import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Each stage's share of the time, in the order in which they run. They add up to nine minutes.
SECONDS = {
    "race": 55,
    "tests": 85,
    "grid": 120,
    "throughput": 80,
    "odenet": 60,
    "gate-unchanged": 80,
    "gate-slowed": 60,
}


def missing_packages() -> list[str]:
    """A machine with no network needs them all named at once."""
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    missing = []
    for name in (re.split(r"[^\w-]", each)[0] for each in needed):
        try:
            importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            missing.append(name)
    return missing


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(SECONDS)}")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check"))
    parser.add_argument("--minutes", type=float, default=9, help="for the stages that are run")
    options = parser.parse_args()
    if strange := [name for name in options.stages if name not in SECONDS]:
        parser.error(f"no stage is named {strange[0]}; choose from {', '.join(SECONDS)}")
    if not 0 < options.minutes < 1e5:
        parser.error("--minutes must be over 0")
    if missing := missing_packages():
        parser.error(f"install these packages, or put them on PYTHONPATH: {' '.join(missing)}")

    from benchmarks.gpu_check.schedule import Check
    from trainlab import TrainlabError

    try:
        check = Check(options.out.expanduser().absolute(), options.device, list(SECONDS))
        due = [name for name in SECONDS if name in (options.stages or check.not_passed)]
        passed = check.run({name: SECONDS[name] for name in due}, 60 * options.minutes)
    except TrainlabError as error:
        parser.exit(2, f"gpu-check: {error}\n")
    except KeyboardInterrupt:
        return 130
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
