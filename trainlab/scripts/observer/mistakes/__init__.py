"""Mistakes with which a script still runs. Each detector reports its evidence and a line."""

from trainlab.scripts.observer.loop import Listener, Loop
from trainlab.scripts.observer.mistakes.batches import Batches
from trainlab.scripts.observer.mistakes.losses import Losses
from trainlab.scripts.observer.mistakes.parameters import Parameters
from trainlab.scripts.observer.mistakes.schedulers import Schedulers
from trainlab.scripts.observer.mistakes.workers import Workers


def detectors(loop: Loop) -> list[Listener]:
    batches = Batches(loop)
    return [Parameters(loop), batches, Workers(loop), Losses(loop), Schedulers(loop, batches)]
