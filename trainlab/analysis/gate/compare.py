"""The whole comparison, part by part."""

from collections.abc import Callable
from dataclasses import replace

from trainlab.analysis.gate.learning import Learning
from trainlab.analysis.gate.pairing import Pairing
from trainlab.analysis.gate.speed import Speed
from trainlab.analysis.gate.verdict import PARTS, Comparison, Part, Rules
from trainlab.analysis.results import Results
from trainlab.errors import differences
from trainlab.records import deciding


def compare(base: Results, new: Results, rules: Rules) -> Comparison:
    pairing = Pairing(base, new)
    judges: dict[str, Callable[[], Part]] = {}
    if rules.judges_timing:
        timed = Speed(pairing, rules)
        judges |= {"speed": timed.part, "memory": timed.memory}
    if rules.judges_learning:
        learned = Learning(pairing, rules)
        judges |= {"accuracy": learned.accuracy, "divergence": learned.divergence}
        judges |= {"bits": learned.bits}
    parts = {name: judge() for name, judge in judges.items() if name in rules.only}
    for name, part in parts.items():
        if not part.measured and set(rules.only) != set(PARTS):  # it was asked for by name
            parts[name] = replace(part, summary="not compared", doubts=[part.summary])
    environments = (deciding(run.environment) for run in (base, new))
    return Comparison(
        _described(base),
        _described(new),
        differences(*environments),
        {"cases": pairing.coverage(rules), **parts},
    )


def _described(run: Results) -> str:
    environment = run.environment
    words = [str(run.folder), run.device, f"PyTorch {environment['torch']}"]
    if commit := environment["git_commit"]:
        words.append(f"commit {commit[:7]}{' with changes' if environment['git_dirty'] else ''}")
    return "; ".join(words)
