"""The compiled engine: one model at a time, in machine code that gives the same bits anywhere."""

from trainlab.engines.compiled.engine import CompiledEngine

__all__ = ["CompiledEngine"]
