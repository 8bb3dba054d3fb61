"""The whole comparison, part by part."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from trainlab.analysis.results import Results
from trainlab.errors import differences
from trainlab.gate.judge.pairing import Pairing
from trainlab.gate.judge.quality import Quality
from trainlab.gate.judge.speed import Speed
from trainlab.gate.judge.stability import Stability
from trainlab.gate.judge.trials import Trials, nothing_to_judge
from trainlab.gate.judge.verdict import PARTS, Comparison, Part, Rules
from trainlab.store.records import deciding
from trainlab.wording import plural


def compare(base: Results, new: Results, rules: Rules, limit: str = "") -> Comparison:
    """`limit` says why no more seeds were trained."""
    pairing = Pairing(base, new)
    judges: dict[str, Callable[[], Part]] = {}
    wanted = set(rules.only)
    if rules.judges_timing:
        timed = Speed(pairing, rules)
        judges |= {"speed": timed.part, "memory": timed.memory}
    if rules.judges_learning:
        trials = Trials(pairing)
        quality, stability = Quality(trials, rules), Stability(pairing, trials, rules)
        learning = {name: partial(quality.metric, each) for name, each in pairing.metrics.items()}
        learning.pop("loss", None)
        for name, judge in (learning | {"loss": quality.loss}).items():
            judges[name] = partial(nothing_to_judge, name) if trials.cases.empty else judge
        if "metric" in wanted:
            wanted |= pairing.metrics.keys()
        elif "accuracy" not in judges:
            why = "no study has this metric; ask for `metric`"
            judges["accuracy"] = lambda: Part("accuracy", why, measured=False)
        judges |= {"divergence": stability.divergence, "determinism": stability.determinism}
        judges |= {"bits": stability.bits}
    parts = {name: judge() for name, judge in judges.items() if name in wanted}
    for name, part in parts.items():
        if not part.measured and not set(PARTS) <= wanted | {
            "metric",
            "accuracy",
        }:  # it was asked for by name
            parts[name] = replace(part, summary="not compared", doubts=[part.summary])
        if part.undecided and not any(each.regressions for each in parts.values()):
            seeds = max(len(s.seeds) for s in new.studies if s.name in part.undecided)
            remedy = limit or "add more on both sides, as `regress` does by itself"
            parts[name] = replace(part, doubts=[*part.doubts, f"{plural(seeds, 'seed')}: {remedy}"])
    environments = (deciding(run.environment) for run in (base, new))
    return Comparison(
        described(base),
        described(new),
        differences(*environments),
        {"cases": pairing.coverage(rules), **parts},
    )


def described(run: Results) -> str:
    environment = run.environment
    words = [str(run.folder), run.device, f"PyTorch {environment['torch']}"]
    if commit := environment["git_commit"]:
        words.append(f"commit {commit[:7]}{' with changes' if environment['git_dirty'] else ''}")
    return "; ".join(words)
