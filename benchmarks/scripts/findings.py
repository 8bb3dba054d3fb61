"""What `check` finds in the clean scripts, and in those with a planted fault."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import trainlab
from benchmarks.scripts.planted import CLEAN, FAULTS, FOLDER, Fault, command
from trainlab.scripts.checking import Check


def checked(script: str, fault: Fault | None = None, backend: str = "inductor") -> Check:
    """In the current folder."""
    if fault:
        fault.write(Path())
    else:
        shutil.copy(FOLDER / f"{script}.py", ".")
    return trainlab.check(trainlab.Script(command(script, backend)), out="logs", progress=False)


def is_named(fault: Fault, check: Check) -> bool:
    """With the right line, and with the right update where the fault has one."""
    file = Path(f"{fault.script}.py")
    return any(
        (each.name, each.line) == (fault.finding, f"{file}:{fault.line_number(file)}")
        and fault.update in (None, each.update)
        and fault.evidence in each.evidence
        for each in check.findings
    )


def measure() -> None:
    clean = named = 0
    with tempfile.TemporaryDirectory(prefix="trainlab_") as folder, chdir(folder):
        for script in CLEAN:
            clean += not (check := checked(script)).exit_code
            print(f"{script}: {check.failure or check.findings or 'no finding'}", flush=True)
        for name, fault in FAULTS.items():
            named += (right := is_named(fault, check := checked(fault.script, fault)))
            print(f"{name}: {'named' if right else check.failure or check.findings}", flush=True)
    print(f"No finding in {clean} of {len(CLEAN)} clean scripts")
    print(f"{named} of {len(FAULTS)} planted faults were named")
