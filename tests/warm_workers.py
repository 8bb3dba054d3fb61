"""Workers that are forked from a process that has imported PyTorch, which spares each 5 seconds.

Tests that start a Python of their own, and those that ask for `cold_workers`, get the real ones.
"""

import multiprocessing
import os
import sys
from functools import cache
from multiprocessing import forkserver, resource_tracker
from unittest.mock import patch

import loky
import numba

_COLD, _REAL_PYTHON = loky.ProcessPoolExecutor, sys.executable

python = None  # conftest.py sets it to what gives the stand-in of warm_python.py


@cache
def context():
    resource_tracker.ensure_running()
    with patch("multiprocessing.spawn._python_exe", os.fsencode(python())):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def executor(size, initializer, env):
    given = _REAL_PYTHON, {**os.environ, **env}, initializer
    return _COLD(size, context=context(), initializer=_settle_in, initargs=given)


def _settle_in(executable, variables, initializer):
    sys.executable = executable
    os.environ.clear()
    os.environ.update(variables)
    numba.config.reload_config()
    initializer()
