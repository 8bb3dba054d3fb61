"""How fast the machine is running just now, told by work that no change to training can touch.

Stored baselines are compared by it, so changing the work makes every one of them unusable.
"""

import time

_SHARE = 0.25  # of the step: a longer step is more exposed, and its yardstick must be too
_FEWEST_UNITS = 3


def _unit() -> None:
    """Interpreter work, as most of a small step is. It suffers from a shared core like one."""
    table = {}
    for number in range(500):
        table[number & 63] = str(number) + "a"


def yardstick_ms(beside: float) -> float:
    """The time of one unit of fixed work, measured next to a step of `beside` seconds."""
    _unit()  # the step has emptied the caches
    units, start = 0, time.perf_counter()
    while units < _FEWEST_UNITS or time.perf_counter() - start < _SHARE * beside:
        _unit()
        units += 1
    return 1000 * (time.perf_counter() - start) / units
