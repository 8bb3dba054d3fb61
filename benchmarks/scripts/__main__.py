"""python -m benchmarks.scripts [PART...]. The gate's parts resume in --out."""

import argparse
from pathlib import Path

from benchmarks.scripts import findings, timing

PARTS = ("findings", "cost", *timing.CHANGES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--count", type=int, help="comparisons; by default 30 unchanged, else 20")
    parser.add_argument("--out", type=Path, default=Path("runs/script-rates"))
    options = parser.parse_args()
    if strange := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(strange)}")
    for part in options.parts or PARTS:
        if part == "findings":
            findings.measure()
        elif part == "cost":
            timing.cost()
        else:
            count = options.count or (30 if part == "unchanged" else 20)
            timing.measure(part, count, options.out.absolute())


if __name__ == "__main__":
    main()
