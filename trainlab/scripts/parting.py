"""Where two runs of a script part: the update, the stage, and then the operator."""

from typing import NamedTuple

from trainlab.scripts.observed import Event, Journal
from trainlab.wording import listed

# As `observer.checksums` names them. A batch that differs may never be trained on.
_DECISIVE = ("forward pass", "gradient", "update")
_FIRST = {
    "initial weights": "the initial weights differ",
    "order": "the order of the examples differs",
    "loaded": "the batch that the loader gives differs",
    "batch": "the batch that the network gets differs",
    "forward pass": "the forward pass differs, from the same batch and weights",
    "gradient": "a gradient differs, from the same loss",
    "update": "the update differs, from the same gradients",
    "course": "the runs do different things",
}


class Parting(NamedTuple):
    update: int
    stage: str
    line: str
    what: str = ""  # the parameter, where that is known
    streams: tuple[str, ...] = ()  # the random ones that were drawn from, and differ

    @property
    def can_be_traced(self) -> bool:
        return self.stage not in ("initial weights", "order", "course")

    @property
    def evidence(self) -> str:
        text = _FIRST[self.stage] + (f", first in {self.what}" if self.what else "")
        if self.streams:
            text += f". {listed(self.streams)} had another state in each run, and was drawn from"
        return text


def parting(one: Journal, other: Journal) -> Parting | None:
    """The first update whose loss, gradients or weights differ, and the first difference in it."""
    last = min(one.updates, other.updates)
    stages = [_by_update(each) for each in (one, other)]
    for update in range(1, last + 1):
        these, those = (each.get(update, []) for each in stages)
        if _outcome(these) != _outcome(those):
            return _first_difference(these, those)._replace(streams=_streams(one, other, update))
    if one.updates != other.updates:
        return Parting(last + 1, "course", "", f"length: {one.updates} and {other.updates} updates")
    return None


def _by_update(journal: Journal) -> dict[int, list[Event]]:
    found: dict[int, list[Event]] = {}
    for event in sorted(journal.of("stage"), key=lambda e: e["stage"] != "initial weights"):
        found.setdefault(event["update"], []).append(event)
    return found


def _outcome(stages: list[Event]) -> list[dict[str, str]]:
    return [each["sums"] for each in stages if each["stage"] in _DECISIVE]


def _first_difference(these: list[Event], those: list[Event]) -> Parting:
    for this, that in zip(these, those, strict=False):
        if this["stage"] != that["stage"]:
            break
        if name := [key for key in this["sums"] if this["sums"][key] != that["sums"].get(key)]:
            of_parameters = this["stage"] in ("initial weights", "gradient", "update")
            return Parting(this["update"], this["stage"], this["line"], name[0] * of_parameters)
    return Parting(this["update"], "course", this["line"])


def _streams(one: Journal, other: Journal, update: int) -> tuple[str, ...]:
    these, those = (
        {k: v for e in each.of("random") if e["update"] == update for k, v in e["streams"].items()}
        for each in (one, other)
    )
    return tuple(name for name, state in these.items() if those.get(name) != state)


def source(one: Journal, other: Journal, found: Parting) -> Parting | None:
    """From close looks at that update. It follows the difference back from its stage through the
    operators that passed it on, since others may differ and not matter."""
    again = parting(one, other)
    if not again or again[:2] != found[:2]:
        return None
    pairs: list[tuple[Event, Event]] = []
    for this, that in zip(*(_from(each, found.update) for each in (one, other)), strict=False):
        if (this.get("name"), this["line"]) != (that.get("name"), that["line"]):
            return again._replace(stage="course", line=this["line"], what="")
        if this.get("stage") == found.stage and this["sums"] != that["sums"]:
            wanted = next(
                (own, that["sums"][key])
                for key, own in this["sums"].items()
                if own != that["sums"][key]
            )
            break
        pairs += [(this, that)] * ("name" in this)
    else:
        return again

    culprit, is_handed = None, False
    for this, that in reversed(pairs):
        if wanted not in zip(this["wrote"], that["wrote"], strict=False):
            continue
        if this["blank"]:
            return _blamed(again, culprit, is_handed=False)
        differing = [(a, b) for a, b in zip(this["read"], that["read"], strict=False) if a != b]
        culprit, is_handed = this, bool(differing)
        if not differing:
            break
        wanted = differing[0]
    return _blamed(again, culprit, is_handed)


def _from(journal: Journal, update: int) -> list[Event]:
    return [each for each in journal.of("operator", "stage") if each["update"] >= update]


def _blamed(found: Parting, operator: Event | None, is_handed: bool) -> Parting:
    if not operator:
        return found
    if is_handed:
        how = "is the first to be given values that differ"
    elif operator["draws"]:
        how = "draws other random numbers"
    else:
        how = "gives another result from the same tensors"
    what = "; ".join(filter(None, [found.what, f"{described(operator)}, which {how}"]))
    return found._replace(line=operator["line"] or found.line, what=what)


def described(operator: Event) -> str:
    words = f"the operator {operator['name']}"
    if operator["node"]:
        return f"{words} of the backward pass ({operator['node']})"
    return f"{words} in {operator['module']}" if operator["module"] else words
