"""Judging one recording against another, by the gate's rules."""

from trainlab.analysis.recording import Recording
from trainlab.errors import differences
from trainlab.gate.judge.compare import described
from trainlab.gate.judge.verdict import Comparison, Rules
from trainlab.scripts.judging.costs import Costs
from trainlab.scripts.judging.learning import Learning
from trainlab.scripts.judging.pairing import Pairing
from trainlab.store.records import deciding
from trainlab.wording import plural


def compare(base: Recording, new: Recording, rules: Rules, limit: str = "") -> Comparison:
    """`limit` says why no more runs were made."""
    pairing = Pairing(base, new)
    parts = [pairing.coverage()]
    if len(pairing.seeds):
        parts += [*Costs(pairing, rules).parts(), *Learning(pairing, rules).parts()]
        if not any(part.measured or part.doubts for part in parts[1:]):
            parts[0].doubts.append("the script gives nothing to judge for the parts in --only")
    if limit and not any(part.regressions for part in parts):
        for part in (part for part in parts if part.undecided):
            part.doubts.append(f"{plural(len(pairing.seeds), 'run')} of each side: {limit}")
    unlike = differences(*(deciding(each.environment) for each in (base, new)))
    return Comparison(described(base), described(new), unlike, {p.name: p for p in parts})
