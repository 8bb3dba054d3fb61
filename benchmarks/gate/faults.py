"""Faults to plant in a process and all its workers, through their environment."""

import json
import os
import time
from pathlib import Path
from typing import Any

VARIABLE = "TRAINLAB_PLANTED_FAULTS"


def planting(**faults: dict[str, Any]) -> dict[str, str]:
    """Environment variables that call the functions below, by name and with these arguments."""
    here = Path(__file__).parent
    path = [str(here / "inject"), str(here.parent.parent), os.environ.get("PYTHONPATH")]
    return {
        VARIABLE: json.dumps(faults),
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
    }


def plant() -> None:
    for name, arguments in json.loads(os.environ[VARIABLE]).items():
        globals()[name](**arguments)


def slow(by: float, where: dict[str, Any], engines_too: bool = True) -> None:
    """Steps with these settings spin for a further share of their own time."""
    from trainlab.engines.loop import Loop
    from trainlab.engines.reference import ReferenceLearner

    def slowed(update: Any, settings_of: Any) -> Any:
        def wrapper(self: Any, *arguments: Any) -> Any:
            start = time.perf_counter()
            result = update(self, *arguments)
            if where.items() <= settings_of(self).items():
                end = start + (1 + by) * (time.perf_counter() - start)
                while time.perf_counter() < end:
                    pass
            return result

        return wrapper

    plain: Any = ReferenceLearner
    plain.update = slowed(plain.update, lambda learner: learner.recipe.settings)
    if engines_too:  # the plain step is timed outside the loop, so it is slowed only once
        loop: Any = Loop
        loop.update = slowed(loop.update, lambda loop: loop._recipe.settings)


def reorder() -> None:
    """Each batch is reversed, which changes nothing but the order of its sums."""
    from trainlab.data.feed import Cursor
    from trainlab.data.splits import Batch

    cursor: Any = Cursor
    take = cursor.take
    cursor.take = lambda self, size: Batch(*(part.flip(1) for part in take(self, size)))


def weaken_adam(to: float) -> None:
    """The fused engine's Adam takes this share of its step, as if a factor had been lost."""
    from trainlab.components.optimizers import Adam

    adam: Any = Adam
    direction = adam.direction
    adam.direction = lambda *arguments: direction(*arguments).mul_(to)
