"""A stand-in for `python` that starts in a tenth of a second, with PyTorch already imported.

The stand-in hands its arguments, variables and open files to a server, which forks a process that
acts on them. That one imports the user's modules afresh, and trainlab too if its path leads to
another copy. Tests of what is imported, and of signals, use the real Python.
"""

import atexit
import contextlib
import gc
import importlib.machinery
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading

ROOT = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))  # noqa: PTH120
PRELOADED = (
    *("tests.warmed_up", "seaborn", "torchvision", "distributed"),
    *("pytest_benchmark.session", "hypothesis"),
)


def stand_in(address):
    files = [each for each in map(int, os.listdir("/dev/fd")) if _is_open(each)]  # noqa: PTH208
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    socket.send_fds(server, [b"."], files)
    request = [sys.argv, dict(os.environ), os.getcwd(), os.getpid(), files]  # noqa: PTH109
    server.sendall(json.dumps(request).encode() + b"\n")
    for file in files:
        os.close(file)
    code = int(server.recv(16) or 1)
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _is_open(file):
    try:
        return bool(os.fstat(file))
    except OSError:  # the listing's own
        return False


def serve(address):
    """Until its standard input ends. It returns only in a forked process, with that one's job."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen()
    sys.path.insert(0, ROOT)
    for name in PRELOADED:
        gc.disable()
        importlib.import_module(name)
    sys.path.remove(ROOT)
    del sys.modules["tests"]
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while select.select([0, listener], [], [])[0] == [listener]:
        with listener.accept()[0] as client:
            if not os.fork():
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return _supervise(client)
    os._exit(0)


def _supervise(client):
    """The forked process ends with its stand-in, and the stand-in with its exit code."""
    files = socket.recv_fds(client, 1, 200)[1]
    with client.makefile() as lines:
        request = json.loads(lines.readline())
    if not (child := os.fork()):
        return files, request
    for file in files:
        os.close(file)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if select.select([client], [], [], 0.02)[0]:
            os.kill(child, signal.SIGKILL)
    try:
        client.send(str(os.waitstatus_to_exitcode(ended[1])).encode())
    finally:
        os._exit(0)


def act(files, request):
    (sys.executable, *arguments), variables, folder, stand_in, numbers = request
    spare = [os.dup2(file, 500 + place) for place, file in enumerate(files)]
    os.closerange(3, 500)
    for file, number in zip(spare, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    os.getppid = importlib.import_module("psutil").Process(stand_in).ppid
    importlib.import_module("numpy.random").seed()
    importlib.import_module("numba").config.reload_config()
    flags = set()
    while arguments[0] in ("-u", "-P", "-B"):
        flags.add(arguments.pop(0))
    given = [entry for entry in variables.get("PYTHONPATH", "").split(os.pathsep) if entry]
    sys.path[:0] = [folder] * ("-P" not in flags) + given
    found = importlib.machinery.PathFinder.find_spec("trainlab")
    if found and found.origin and not os.path.realpath(found.origin).startswith(ROOT + os.sep):
        for name in [name for name in sys.modules if name.partition(".")[0] == "trainlab"]:
            del sys.modules[name]
    sys.modules.pop("sitecustomize", None)
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("sitecustomize")
    how, *rest = arguments
    sys.argv = [how, *rest[how.startswith("-") :]]
    sys.modules["__main__"] = main = type(sys)("__main__")
    if how == "-m":
        runpy._run_module_as_main(rest[0])
    elif how == "-c":
        exec(rest[0], vars(main))
    else:
        runpy.run_path(how, run_name="__main__")


def end(code):
    """As Python does, but for taking PyTorch apart, which copies every page that it shares."""
    threading._shutdown()
    atexit._run_exitfuncs()
    if not isinstance(code, int | None):
        print(code, file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code if isinstance(code, int) else code is not None)


if __name__ == "__main__":
    try:
        act(*serve(sys.argv[1]))
    except SystemExit as stop:
        end(stop.code)
    end(0)
