"""What the versions in constraints.txt run on. `make` runs this file before it installs them.

It must work on a Python as old as 3.6, and with nothing installed.
"""

import platform
import sys

_PYTHONS = ("3.11", "3.12", "3.13", "3.14")
_BROKEN_PYTHON = "3.14.1"  # torchvision and networkx exclude it
_SYSTEMS = ("Linux x86_64", "Linux aarch64")


def obstacle(python: str, system: str) -> str:
    """Why the pinned versions cannot be installed here, if that is so."""
    if ".".join(python.split(".")[:2]) not in _PYTHONS or python == _BROKEN_PYTHON:
        return (
            f"the pinned versions need Python {_PYTHONS[0]} to {_PYTHONS[-1]}, except "
            f"{_BROKEN_PYTHON}, and this is {python}. Name another, as in make PYTHON=python3.12"
        )
    if system not in _SYSTEMS:
        return (
            f"the pinned versions are for {' and '.join(_SYSTEMS)}, and this is {system}. Make an "
            "environment with PyTorch in it, and name that, as in make VENV=~/torch"
        )
    return ""


if __name__ == "__main__":
    problem = obstacle(platform.python_version(), f"{platform.system()} {platform.machine()}")
    sys.exit(f"trainlab: {problem}" if problem else 0)
