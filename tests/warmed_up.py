"""What each process would import and work out for itself, done once before they are forked."""

import gc
import importlib
import os

from trainlab.components import user_code
from trainlab.execution import provenance
from trainlab.runtime.inputs import providers

gc.disable()
for name in ("torch._dynamo", "torchdiffeq", "pytest", "trainlab.cli", "trainlab.gate.server"):
    importlib.import_module(name)
os.fsync = lambda file: None  # as in conftest.py
providers()
provenance.code_digest(provenance.IMPORTED_SOURCES)
user_code.users_modules()
gc.freeze()
gc.enable()
