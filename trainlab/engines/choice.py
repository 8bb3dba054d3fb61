"""The engines, and which of them trains a combination."""

from trainlab.engines.base import Cell, Engine, Learner, Pack
from trainlab.engines.fused import FusedEngine
from trainlab.engines.recipe import Recipe
from trainlab.engines.reference import ReferenceEngine
from trainlab.errors import TrainlabError

ENGINES = {engine.name: engine for engine in (FusedEngine(), ReferenceEngine())}  # fastest first


def chosen_engine(recipe: Recipe, parameters: int, requested: str) -> Engine:
    if engine := ENGINES.get(requested):
        if obstacle := engine.obstacle(recipe):
            raise TrainlabError(f"the {requested} engine cannot stack the {obstacle}; use 'auto'")
        return engine
    return next(
        e for e in ENGINES.values() if e.is_worthwhile(parameters) and not e.obstacle(recipe)
    )


def engine_of(cell: Cell) -> Engine:
    return ENGINES[cell.engine]


def make_learner(pack: Pack) -> Learner:
    return engine_of(pack.cell).learner(pack)
