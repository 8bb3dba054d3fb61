"""Failures that a user can mend, which the command line prints without a traceback."""

import difflib
import textwrap
from collections.abc import Iterable, Mapping

from pydantic import ValidationError

_MOST_OFFERED = 30

FAULTS = (Exception, SystemExit)  # what the user's code can raise; Ctrl-C is not among them


class TrainlabError(Exception):
    """Bad usage, bad input or an unusable machine. The message says what to change."""


class Unsuited(TrainlabError):
    """A setting cannot act on the user's code, as only running that code can show."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not one of `known`, and offer the nearest."""
    choices = list(known)
    lowered = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(name.lower(), lowered, n=1):
        return f"unknown {kind} '{name}'; did you mean '{lowered[nearest[0]]}'?"
    if len(choices) > _MOST_OFFERED:
        choices = [*choices[:_MOST_OFFERED], "…"]
    return f"unknown {kind} '{name}'; " + (
        f"choose from {', '.join(choices)}" if choices else "there are none"
    )


def explain(error: ValidationError, kind: str, known: Iterable[str]) -> str:
    """Pydantic's first complaint as one line. A misspelt key comes first: it causes others."""
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return message
    field = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return unknown(kind, field, known)
    if problem["type"] == "missing":
        return f"{field} is required"
    given = " ".join(textwrap.wrap(repr(problem["input"]), 100, max_lines=1, placeholder=" …"))
    return f"{field} = {given}: {message[0].lower()}{message[1:]}"


def differences(one: Mapping[str, object], other: Mapping[str, object]) -> str:
    """Such as "torch (2.9.1 against 2.11.0)", for each key on which the two disagree."""
    keys = (key for key in {**one, **other} if one.get(key) != other.get(key))
    return ", ".join(f"{key} ({one.get(key)} against {other.get(key)})" for key in keys)


def last_line(traceback: str) -> str:
    """The one that says what went wrong."""
    return traceback.strip().rpartition("\n")[2]


def reason(error: BaseException) -> str:
    """On one short line."""
    return textwrap.shorten(f"{type(error).__name__}: {error}", 200, placeholder=" …")
