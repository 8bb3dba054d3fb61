"""Where in the user's code something happens, and what a parameter or a module is called."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

_START = Path.cwd()
_NEVER = tuple(
    f"{folder}{os.sep}"
    for folder in (Path(__file__).parent, Path(torch.__file__).parent, sysconfig.get_path("stdlib"))
)

# By identity. A weak reference would keep `Module.to` from swapping a parameter.
_made_at: dict[tuple[int, object], str] = {}


def line() -> str:
    """Such as "train.py:12"."""
    return _chosen(_frames(sys._getframe()))


def line_of_node(node: Any) -> str:
    """Of the forward pass, for a node of autograd that was made while its stack was kept."""
    stack = "".join(node.metadata.get("traceback_", ())) if node else ""
    return _chosen(reversed(re.findall(r'^  File "(.*)", line (\d+)', stack, re.MULTILINE)))


def _frames(frame: FrameType | None) -> Iterator[tuple[str, int]]:
    while frame:
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back


def _chosen(frames: Iterable[tuple[str, Any]]) -> str:
    """The innermost of the user's own files, or failing those of an installed package."""
    installed = ""
    for file, number in frames:
        if file.startswith((*_NEVER[:2], "<")):
            continue
        if {"site-packages", "dist-packages"} & set(Path(file).parts):
            installed = installed or f"{file}:{number}"
        elif not file.startswith(_NEVER):
            return f"{_short(file)}:{number}"
    return installed


@cache
def _short(file: str) -> Path:
    path = _START / file
    return path.relative_to(_START) if path.is_relative_to(_START) else path


def made_at(thing: object) -> str:
    return _made_at.get(_key(thing), "")


def remember_line(thing: object) -> None:
    _made_at[_key(thing)] = line()


def _key(thing: object) -> tuple[int, object]:
    return id(thing), type(thing)


def names_in(networks: Iterable[nn.Module]) -> dict[Tensor, str]:
    """Of their parameters. With several networks, each name starts with its network's class."""
    every = list(networks)
    return {
        parameter: name if len(every) == 1 else f"{type(network).__name__}.{name}"
        for network in reversed(every)
        for name, parameter in network.named_parameters()
    }


def name_of(parameter: Tensor, names: dict[Tensor, str]) -> str:
    return names.get(parameter) or f"a parameter of shape {tuple(parameter.shape)}"


register_module_parameter_registration_hook(lambda _, __, parameter: remember_line(parameter))
