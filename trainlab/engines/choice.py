"""The engines, and which of them trains a combination."""

import torch

from trainlab.data.source import Source
from trainlab.engines.base import Cell, Engine, Learner, Pack
from trainlab.engines.compiled import CompiledEngine
from trainlab.engines.fused import FusedEngine
from trainlab.engines.recipe import Recipe
from trainlab.engines.reference import ReferenceEngine
from trainlab.errors import TrainlabError

# Fastest first.
ENGINES = {engine.name: engine for engine in (CompiledEngine(), FusedEngine(), ReferenceEngine())}


def chosen_engine(
    recipe: Recipe, source: Source, device: torch.device, parameters: int, requested: str
) -> Engine:
    if engine := ENGINES.get(requested):
        if obstacle := engine.obstacle(recipe, source, device):
            raise TrainlabError(f"the {requested} engine cannot take the {obstacle}; use 'auto'")
        return engine
    able = (each for each in ENGINES.values() if not each.obstacle(recipe, source, device))
    return next(each for each in able if each.is_worthwhile(parameters))


def engine_of(cell: Cell) -> Engine:
    return ENGINES[cell.engine]


def make_learner(pack: Pack) -> Learner:
    return engine_of(pack.cell).learner(pack)
