"""python -m benchmarks.gate [PART...]. It resumes in --out; delete that to measure afresh."""

import argparse
from pathlib import Path

from benchmarks.gate import accuracy, timing

PARTS = (*timing.SCENARIOS, "simulation", "accuracy", "one-model", "grid")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--count", type=int, default=30, help="comparisons of each kind")
    parser.add_argument("--draws", type=int, default=1000, help="in a simulation")
    parser.add_argument("--out", type=Path, default=Path("runs/gate-rates"))
    options = parser.parse_args()
    if strange := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(strange)}")
    for part in options.parts or PARTS:
        if part == "simulation":
            timing.simulate(options.count, options.draws, options.out)
        elif part == "accuracy":
            runs = accuracy.measure("gate", options.count, options.out)
            accuracy.simulate_added_seeds(runs, options.draws // 10)
        elif part == "one-model":
            accuracy.one_model(options.draws // 2, options.out)
        elif part == "grid":
            accuracy.simulate(accuracy.measure("short-grid", 2, options.out))
        else:
            timing.measure(part, options.count, options.out)


if __name__ == "__main__":
    main()
