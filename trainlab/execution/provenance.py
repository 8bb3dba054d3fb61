"""What a result depends on besides its settings."""

import ast
import os
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import torch

from trainlab.runtime.device import choose_device, nvidia_driver
from trainlab.runtime.host import commit, cpu_name
from trainlab.runtime.switches import THREADS
from trainlab.store.records import KERNEL_VARIABLES, digest
from trainlab.version import VERSION

_TRAINING = ("runtime", "components", "data", "tasks", "engines", "search", "execution", "timing")

_version = cache(version)  # each call would parse the package's metadata


class Machine(NamedTuple):
    """Where trials will train, which on a cluster is not where they are planned."""

    device: torch.device
    environment: dict[str, Any]


def this_machine(device: str) -> Machine:
    chosen = choose_device(device)
    return Machine(chosen, deciding_environment(chosen))


def deciding_environment(device: torch.device) -> dict[str, Any]:
    """Whatever can change a trial's bits or its times."""
    cpu = cpu_name()
    environment = {
        "device": device.type,
        "device_name": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "cpu": cpu,
        "cpu_instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": THREADS,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torchdiffeq": _version("torchdiffeq"),
        "training_code": code_digest(IMPORTED_SOURCES),
        **{name: os.environ[name] for name in KERNEL_VARIABLES[device.type] if name in os.environ},
    }
    if device.type == "cuda":
        environment |= {
            "cuda": torch.version.cuda,
            "cuda_capability": list(torch.cuda.get_device_capability(device)),
            "cudnn": torch.backends.cudnn.version(),
            "driver": nvidia_driver(),
        }
    return environment


def incidental_environment() -> dict[str, Any]:
    """What is worth recording, but invalidates nothing."""
    return {"trainlab": VERSION, "numpy": _version("numpy"), **commit()}


def sources(*folders: Path) -> tuple[bytes, ...]:
    return tuple(path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))


def training_sources(package: Path = Path(__file__).parents[1]) -> tuple[bytes, ...]:
    """Those that can change a trial's bits, or its times."""
    return sources(*(package / name for name in _TRAINING))


IMPORTED_SOURCES = training_sources()  # what this process runs, even if the files change later


@cache
def code_digest(texts: tuple[bytes, ...]) -> str:
    """Comments, docstrings, formatting and Python's version leave it as it is."""
    return digest([each for each in map(_meaning, texts) if each])


@cache
def _meaning(text: bytes) -> str:
    return _spelled(ast.parse(text).body)


def _spelled(part: object) -> str:
    """`ast.unparse` and `ast.dump` vary with Python, which also adds fields that stay empty."""
    if isinstance(part, list):
        return ",".join(filter(None, map(_spelled, part)))
    if isinstance(part, ast.Constant):
        return ascii(part.value)
    if isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant):
        return ""
    if isinstance(part, ast.JoinedStr):  # some versions leave empty strings between the fields
        return f"f({_spelled([each for each in part.values if getattr(each, 'value', 0) != ''])})"
    if isinstance(part, ast.AST):
        fields = ((k, _spelled(value)) for k, value in ast.iter_fields(part) if value is not None)
        return f"{type(part).__name__}({' '.join(f'{k}={v}' for k, v in fields if v)})"
    return str(part)


def has_changed() -> bool:
    now = training_sources()
    return now != IMPORTED_SOURCES and code_digest(now) != code_digest(IMPORTED_SOURCES)
