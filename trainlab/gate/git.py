"""Reading the user's repository, which stays as it is."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainlab.errors import TrainlabError


def working_tree() -> Path:
    return Path(git("there is no git repository here", "rev-parse", "--show-toplevel")).resolve()


def commit_of(ref: str) -> str:
    working_tree()
    return git(
        f"'{ref}' names no commit here; a shallow clone may have to fetch it",
        *("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"),
    )


@contextmanager
def checked_out(ref: str) -> Iterator[tuple[Path, str]]:
    """A temporary folder with its files, and its commit."""
    commit = commit_of(ref)
    with tempfile.TemporaryDirectory(prefix="trainlab_") as folder:
        # Not `git worktree`, which a killed run would leave registered in the repository.
        for command in [
            ("init", "--quiet"),
            ("fetch", "--quiet", "--depth=1", working_tree().as_uri(), commit),
            ("-c", "advice.detachedHead=false", "checkout", "--quiet", commit),
        ]:
            git(f"cannot check out {ref}", *command, inside=folder)
        yield Path(folder).resolve(), commit


def git(problem: str, *arguments: str, inside: str | Path | None = None) -> str:
    # A git hook sets variables that would point these commands at the user's repository.
    variables = {k: v for k, v in os.environ.items() if not (inside and k.startswith("GIT_"))}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=inside, env=variables, capture_output=True, text=True
        )
    except OSError as error:
        raise TrainlabError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise TrainlabError(": ".join(filter(None, [problem, done.stderr.strip()])))
    return done.stdout.strip()
