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
from trainlab.runtime.programs import output_of
from trainlab.runtime.switches import THREADS
from trainlab.store.records import digest
from trainlab.version import VERSION

_TRAINING = ("runtime", "components", "data", "tasks", "engines", "search", "execution", "timing")
# Each of these makes a maths library choose other kernels.
_KERNEL_VARIABLES = {
    "cpu": (
        "MKL_CBWR",
        "MKL_ENABLE_INSTRUCTIONS",
        "ONEDNN_DEFAULT_FPMATH_MODE",
        "ONEDNN_MAX_CPU_ISA",
    ),
    "cuda": ("CUBLAS_WORKSPACE_CONFIG", "NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
}


class Machine(NamedTuple):
    """Where trials will train, which on a cluster is not where they are planned."""

    device: torch.device
    environment: dict[str, Any]


def this_machine(device: str) -> Machine:
    chosen = choose_device(device)
    return Machine(chosen, deciding_environment(chosen))


def deciding_environment(device: torch.device) -> dict[str, Any]:
    """Whatever can change a trial's bits or its times. If it changes, results are not reused."""
    cpu = _cpu_name()
    environment = {
        "device": device.type,
        "device_name": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "cpu": cpu,
        "cpu_instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": THREADS,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torchdiffeq": version("torchdiffeq"),
        "training_code": code_digest(IMPORTED_SOURCES),
        **{name: os.environ[name] for name in _KERNEL_VARIABLES[device.type] if name in os.environ},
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
    commit = output_of("git", "rev-parse", "HEAD")
    changes = output_of("git", "status", "--porcelain", "--untracked-files=no")
    return {
        "trainlab": VERSION,
        "numpy": version("numpy"),
        "git_commit": commit,
        "git_dirty": bool(changes) if commit else None,
    }


def sources(*folders: Path) -> tuple[bytes, ...]:
    return tuple(path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))


def training_sources(package: Path = Path(__file__).parents[1]) -> tuple[bytes, ...]:
    """Those that can change a trial's bits, or its times."""
    return sources(*(package / name for name in _TRAINING))


IMPORTED_SOURCES = training_sources()  # what this process runs, even if the files change later


def code_digest(texts: tuple[bytes, ...]) -> str:
    """Comments, docstrings and formatting leave it as it is."""
    return digest([line for text in texts for line in _bare_lines(text)])


@cache
def _bare_lines(text: bytes) -> list[str]:
    statements: list[ast.AST] = [tree := ast.parse(text)]
    for node in statements:  # it grows; walking the expressions too would take most of the time
        statements += getattr(node, "body", [])
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return [line for line in ast.unparse(tree).splitlines() if line.strip(" '\"")]


def has_changed() -> bool:
    now = training_sources()
    return now != IMPORTED_SOURCES and code_digest(now) != code_digest(IMPORTED_SOURCES)


def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    if not {"model name", "cpu family", "model"} <= facts.keys():
        return platform.processor() or platform.machine()
    # Virtual machines give many generations of processor the same name.
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
