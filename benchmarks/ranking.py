"""python -m benchmarks.ranking PART. Each part resumes in --out.

baselines   trains the baselines, and stores them in the package
controls    ranks a copy of AdamW, and a crippled one
reference   ranks three third-party optimizers, for reports/reference/ranking. It needs
            `pip install schedulefree lion-pytorch pytorch-optimizer`
"""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path

import torch

import trainlab
from trainlab.suite import baselines
from trainlab.suite.terminal import show

_Levels = dict[str, dict[str, object]]  # by their names
_THIRD_PARTY: _Levels = {
    "Schedule-free AdamW": {
        "name": "schedulefree:AdamWScheduleFree",
        "schedule": False,
        "warmup_steps": 20,
    },
    "Lion": {"name": "lion_pytorch:Lion"},
    "SOAP": {"name": "pytorch_optimizer:SOAP"},
}
_CONTROLS: _Levels = {"Copy": {"name": "benchmarks.ranking:copy"}}
_CONTROLS["Crippled"] = {"name": "benchmarks.ranking:crippled"}


def copy(parameters: Iterable[torch.Tensor], lr: float = 0.027) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, lr)


def crippled(parameters: Iterable[torch.Tensor], lr: float = 0.001) -> torch.optim.Optimizer:
    """It moves only the last two tensors."""
    return torch.optim.AdamW(list(parameters)[-2:], lr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["baselines", "controls", "reference"])
    parser.add_argument("--out", type=Path, default=Path("runs/ranking"))
    options = parser.parse_args()
    out, start = options.out / options.part, time.monotonic()
    levels = {"controls": _CONTROLS, "reference": _THIRD_PARTY}.get(options.part, {})
    names = {str(level["name"]): name for name, level in levels.items()}
    standings = trainlab.rank(
        *levels.values(), out=out, names=names, train_baselines=not levels, device="cpu"
    )
    show(standings)
    print(f"It took {(time.monotonic() - start) / 60:.1f} minutes")
    if standings.errors:
        raise SystemExit(standings.errors[0])
    if not levels:
        baselines.write(standings)


if __name__ == "__main__":
    main()
