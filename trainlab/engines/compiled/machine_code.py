"""Keeping compiled kernels in the user's cache.

Numba's own cache would miss a change to any file but the kernel's, and its index can pair one
worker's code with another's signature. Here each file is written whole, under a name that covers
all that went into it, so workers need no lock.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
import platformdirs

from trainlab.errors import TrainlabError
from trainlab.files import atomic_write
from trainlab.runtime.observation import loading_data
from trainlab.store.records import digest

_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()
_CHECKSUM_BYTES = 32

_checked: list[Any] = []  # their code lives only as long as they do


def address(name: str, compiled: Callable[[], Any]) -> int:
    """Of the named kernel in this process. `compiled` gives Numba's `cfunc`, if it must."""
    with loading_data():
        if numba.config.BOUNDSCHECK:  # such code reports to the process that compiled it
            _checked.append(compiled())
            return _checked[-1].address
        symbol = "k" + digest([name, _SOURCES, numba.__version__, llvmlite.__version__, _target()])
        path = folder() / f"{symbol}.o"
        if not (code := _stored(path)):
            code = _object_code(compiled(), symbol)
            with suppress(TrainlabError), atomic_write(path) as file:  # it may be read-only
                file.write(hashlib.sha256(code).digest() + code)
    _linker().add_object_file(llvm.ObjectFileRef.from_data(code))
    _linker().finalize_object()
    return _linker().get_function_address(symbol)


def folder() -> Path:
    return Path(numba.config.CACHE_DIR or platformdirs.user_cache_path()) / "trainlab" / "kernels"


def has_fused_multiply_add() -> bool:
    """An x86 processor from before 2013 has none, and works each out slowly."""
    triple, _, features = _target()
    return not triple.startswith("x86") or "+fma" in features.split(",")


def _stored(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return code if hashlib.sha256(code).digest() == checksum else None
    return None


def _object_code(compiled: Any, symbol: str) -> bytes:
    module = llvm.parse_assembly(compiled.inspect_llvm())
    for each in [*module.functions, *module.global_variables]:
        if not each.is_declaration:  # Numba's names are unique only within a process
            each.linkage = "external" if each.name == compiled.native_name else "internal"
    module.get_function(compiled.native_name).name = symbol
    return _machine().emit_object(module)


@cache
def _target() -> tuple[str, str, str]:
    """This processor, or the one that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES name."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    if features is None:
        features = llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), name or llvm.get_host_cpu_name(), features


def _machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = _target()
    return llvm.Target.from_triple(triple).create_target_machine(name, features, opt=3, jit=True)


@cache
def _linker() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
