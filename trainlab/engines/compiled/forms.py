"""Finding a level's compiled form from its entry in a catalog."""

from collections.abc import Callable
from typing import Any, TypeVar

from trainlab.components.catalog import Level

T = TypeVar("T")

# By the exact class, so that a new level never inherits another's arithmetic unawares.
FORMS: dict[type[Level], Any] = {}


def form_of(*levels: type[Level]) -> Callable[[T], T]:
    def register(form: T) -> T:
        FORMS.update(dict.fromkeys(levels, form))
        return form

    return register
