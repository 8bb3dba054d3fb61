"""Asking a program that this machine may not have."""

import shutil
import subprocess


def output_of(program: str, *arguments: str) -> str | None:
    """What it prints, or None if it is missing or fails."""
    if not shutil.which(program):
        return None
    answer = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
    return answer.stdout.strip() if answer.returncode == 0 else None
