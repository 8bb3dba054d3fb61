"""Results folders with timings and accuracies of a test's choosing, for a real plan."""

import numpy as np

import trainlab
from trainlab.analysis.overview import Overview
from trainlab.reporting.document import spans
from trainlab.reporting.findings import findings
from trainlab.store.folder import Store
from trainlab.store.records import EpochRecord, Sample, TimingRecord, TrialRecord

YARDSTICK = 0.1


def timed(
    folder,
    manifest,
    slowdown=lambda settings, engine: 1,
    *,
    seed=0,
    sitting="one",
    passes=3,
    noise=0.03,
    machine=1,
    memory=lambda settings: 1000,
    engines=("reference",),
    environment=None,
    graphed=False,
):
    """`machine` slows the steps and the yardstick alike; it may be a function of the pass."""
    draws, records = np.random.default_rng(seed), []
    for number in range(1, passes + 1):
        pace = machine(number) if callable(machine) else machine
        process = np.exp(draws.normal(0, noise / 6))
        for cell in manifest.studies[0].cells:
            samples = [
                Sample(
                    engine=engine,
                    step_ms=pace * process * slowdown(cell.settings, engine) * np.exp(error),
                    yardstick_ms=pace * YARDSTICK,
                    graphed=graphed,
                )
                for engine in engines
                for error in draws.normal(0, noise, 3)
            ]
            keys = {"cell": cell.cell, "provenance": cell.provenance, "pass_number": number}
            figures = {"step_ms": samples[0].step_ms, "peak_bytes": memory(cell.settings)}
            fixed = {"weights": "initial", "seed": 0, "status": "ok", "timed_at": ""}
            fixed["machine"] = manifest.machine
            records.append(
                TimingRecord(**keys, **figures, **fixed, sitting=sitting, samples=samples)
            )
    return _stored(folder, manifest, records, environment)


def trained(
    folder, manifest, accuracy, *, validation=None, draws="same", bits="same", environment=None
):
    """`accuracy(settings, seed)` is None for a trial that diverged.

    `validation(settings, seed)` gives a score for each epoch, where that split is to differ.
    """
    study, records = manifest.studies[0], []
    for cell in study.cells:
        for seed in study.seeds:
            score = accuracy(cell.settings, seed)
            outcome = {"status": "ok", "fingerprint": f"{bits} {score}"}
            scores = dict.fromkeys(
                [study.metric.test, study.metric.val, study.tracked.train], score
            )
            outcome["scores"] = {"train_loss": 1.0} | scores
            if validation:
                curve = validation(cell.settings, seed)
                outcome["scores"][study.metric.val] = curve[-1]
                outcome["history"] = [
                    EpochRecord(epoch=n, step=n, scores={study.metric.val: value})
                    for n, value in enumerate(curve, 1)
                ]
            if score is None:
                outcome = {"status": "diverged", "diverged_step": 1}
            keys = {"cell": cell.cell, "provenance": cell.provenance, "seed": seed, "lr": 0.01}
            records.append(
                TrialRecord(**keys, **outcome, phase="final", engine="fused", draws=draws)
            )
    return _stored(folder, manifest, records, environment)


def found(results):
    """The first study's findings, as plain text."""
    sentences = findings(Overview(results, results.studies[0]))
    return "\n".join("".join(part for _, part in spans(sentence)) for sentence in sentences)


def _stored(folder, manifest, records, environment):
    store, changed = Store(folder), manifest.environment | (environment or {})
    with store.recording(manifest.model_copy(update={"environment": changed})):
        store.add(records)
    return trainlab.load(folder)
