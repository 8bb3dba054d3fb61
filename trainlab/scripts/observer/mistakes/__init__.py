"""Mistakes with which a script still runs. Each detector reports its evidence and a line."""

from trainlab.scripts.observer.mistakes.batches import Batches
from trainlab.scripts.observer.mistakes.losses import Losses
from trainlab.scripts.observer.mistakes.parameters import Parameters
from trainlab.scripts.observer.mistakes.schedulers import Schedulers
from trainlab.scripts.observer.mistakes.workers import Workers

DETECTORS = (Parameters, Batches, Workers, Losses, Schedulers)
