"""Workers that are forked from a process that has imported PyTorch, which spares each 5 seconds.

Tests that start a Python of their own, and those that ask for `cold_workers`, get the real ones.
"""

import multiprocessing
import os

import loky
import numba

from trainlab.execution import process

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.warmed_up"])
_COLD = loky.ProcessPoolExecutor


def executor(size, initializer, env):
    variables = {**os.environ, **env}
    return _COLD(size, context=CONTEXT, initializer=_settle_in, initargs=(variables, initializer))


def _settle_in(variables, initializer):
    os.environ.clear()
    os.environ.update(variables)
    numba.config.reload_config()
    follow = process.follow_parent
    process.follow_parent = lambda _: follow(os.getppid())  # the server, which ends with pytest
    initializer()
