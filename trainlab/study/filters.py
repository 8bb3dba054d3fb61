"""Choosing combinations by their levels, as `--where` does."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from trainlab.errors import TrainlabError, unknown
from trainlab.study.level_spec import LevelSpec


def matches(setting: str, levels: Sequence[object], wanted: object) -> list[bool]:
    """Which of a setting's `levels` are the one that is wanted, or one of its list."""
    names = [_spelled(level) for level in (wanted if isinstance(wanted, list) else [wanted])]
    spelled = list(map(_spelled, levels))
    if absent := [name for name in names if name not in spelled]:
        raise TrainlabError(unknown(setting, absent[0], dict.fromkeys(spelled)))
    return [level in names for level in spelled]


def meant(written: object, levels: Mapping[str, Mapping[str, Any]]) -> str | None:
    """The one label that a level stands for, as a study wrote it or as the tables show it. It may
    leave out its module and its options. `levels` has every option's value, by label."""
    name, options = _parts(written)
    for spelling in (str.lower, lambda own: own.rpartition(":")[2].lower()):
        fitting = [
            label
            for label, own in levels.items()
            if _spelled(spelling(_parts(label)[0])) == _spelled(name.lower())
            and all(k in own and _values(own[k]) == _values(v) for k, v in options.items())
        ]
        # A label shows the options that are not at their defaults.
        exact = [label for label in fitting if _parts(label)[1].keys() <= options.keys()]
        if len(exact or fitting) == 1:
            return (exact or fitting)[0]
    return None


def _parts(written: object) -> tuple[str, dict[str, object]]:
    """A level's name and options."""
    if isinstance(written, str) and written.lstrip().startswith("{"):
        with suppress(tomllib.TOMLDecodeError):
            written = tomllib.loads(f"level = {written}")["level"]
    if isinstance(written, Mapping) or callable(written):
        with suppress(ValueError):
            spec = LevelSpec.model_validate(written)
            return spec.name, spec.options
    name, _, inside = str(written).strip().removesuffix(")").partition("(")
    pieces = re.split(r"(?:^|,)\s*(\w+)\s*=", inside)[1:]
    return name.strip(), dict(zip(pieces[::2], pieces[1::2], strict=True))


def _values(option: object) -> list[str]:
    """Alike for (0.9, 0.99) and "[0.9,0.99]", and for None and "null"."""
    text = option if isinstance(option, str) else json.dumps(option, default=str)
    return [_spelled(word) for word in re.findall(r"""[^\s,:(){}\[\]"']+""", text)]


def _spelled(level: object) -> str:
    """Alike for 32, 32.0 and "32"."""
    if str(level).strip().lower() in ("true", "false"):
        return str(level).strip().lower()
    try:
        return f"{float(str(level)):.12g}"
    except ValueError:
        return str(level).strip()
