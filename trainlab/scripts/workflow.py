"""`trainlab init`: a GitHub workflow that gates the user's own repository."""

import json
import shlex
import sys
from contextlib import suppress
from enum import StrEnum
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import jinja2

from trainlab.errors import TrainlabError
from trainlab.gate.git import working_tree
from trainlab.scripts.script import Script
from trainlab.study.settings import Study

_TEMPLATE = Path(__file__).with_name("workflow.yml.jinja")


class Runner(StrEnum):
    cpu = "cpu"
    gpu = "gpu"


def write(
    script: Script | None, study: Path | None, runner: Runner, source: str | None
) -> tuple[Path, list[str]]:
    """It returns the file, and what is left for the user to do."""
    if script and study:
        raise TrainlabError("give a --study or a -- COMMAND, not both")
    tree, source = working_tree(), source or _own_source()
    gated = _script_words(script) if script else _study_words(study, runner)
    values = {
        "command": shlex.join(gated),
        "source": source or "",
        "folder": str(Path.cwd().resolve().relative_to(tree)),
    }
    for text in values.values():
        if "${{" in text or not text.isprintable() or f"{tree}/" in text:
            raise TrainlabError(
                f"a workflow cannot hold {text!r}: leave out ${{{{, line breaks and this machine's "
                "paths"
            )
    writer = jinja2.Environment(
        variable_start_string="<<", variable_end_string=">>", trim_blocks=True, autoescape=False
    )
    text = writer.from_string(_TEMPLATE.read_text()).render(
        values,
        is_script=bool(script),
        has_gpu=runner is Runner.gpu,
        python="{}.{}".format(*sys.version_info),
        quoted=lambda value: json.dumps(value, ensure_ascii=False),
    )
    path = tree / ".github" / "workflows" / "trainlab.yml"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text + "\n")
    except OSError as error:
        raise TrainlabError(f"{path} was not written: {error.strerror}") from None
    to_do = ["Commit it, and make the job `gate` a required check."]
    if not source:
        to_do.append("Set the repository's variable TRAINLAB_SOURCE to trainlab's git+ URL.")
    if runner is Runner.gpu:
        to_do.append("Give your runner the label `gpu`, and let no fork's workflow run unapproved.")
    return path, to_do


def _script_words(script: Script) -> list[str]:
    steps = ["--steps", str(script.steps)] if script.steps else []
    metrics = (word for each in script.metrics for word in ("--metric", each))
    return [*steps, *metrics, "--", *script.command]


def _study_words(study: Path | None, runner: Runner) -> list[str]:
    if study:
        Study.read(study)
    return ["--device", "cuda" if runner is Runner.gpu else "cpu", str(study or "gate")]


def _own_source() -> str | None:
    """If pip has installed this trainlab from git, with no password in the address."""
    with suppress(PackageNotFoundError):
        origin = json.loads(distribution("trainlab").read_text("direct_url.json") or "{}")
        if (about := origin.get("vcs_info")) and origin["url"].startswith("https://"):
            return None if "@" in origin["url"] else f"git+{origin['url']}@{about['commit_id']}"
    return None
