"""Choosing combinations by their levels, as `--where` does."""

from collections.abc import Sequence

from trainlab.errors import TrainlabError, unknown


def matches(setting: str, levels: Sequence[object], wanted: object) -> list[bool]:
    """Which of a setting's `levels` are the one that is wanted, or one of its list."""
    names = [_spelled(level) for level in (wanted if isinstance(wanted, list) else [wanted])]
    spelled = list(map(_spelled, levels))
    if absent := [name for name in names if name not in spelled]:
        raise TrainlabError(unknown(setting, absent[0], dict.fromkeys(spelled)))
    return [level in names for level in spelled]


def _spelled(level: object) -> str:
    """Alike for 32, 32.0 and "32"."""
    if str(level).strip().lower() in ("true", "false"):
        return str(level).strip().lower()
    try:
        return f"{float(str(level)):.12g}"
    except ValueError:
        return str(level).strip()
