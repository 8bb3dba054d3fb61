"""A script's steps on the card, which the observer must time without waiting for it."""

import sys

import pytest

import trainlab

SCRIPT = """
import torch
model = torch.nn.Linear(4096, 4096, device="cuda")
optimizer, x = torch.optim.SGD(model.parameters(), 1e-3), torch.randn(4096, 4096, device="cuda")
start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
for step in range(20):
    torch.cuda.set_sync_debug_mode("error")
    optimizer.zero_grad()
    (loss := model(x).square().mean()).backward()
    optimizer.step()
    torch.cuda.set_sync_debug_mode("default")
    if step in (1, 19):
        (start if step == 1 else end).record()
end.synchronize()
print("ms", start.elapsed_time(end) / 18, "loss", loss.item())
"""


def test_its_times_are_the_cards_and_no_step_synchronises(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = trainlab.Script(
        [sys.executable, "-c", SCRIPT], metrics=[r"ms=ms (\S+)", "last=loss (.+)"]
    )
    recording = trainlab.record(script, "out", runs=1, progress=False)
    assert (recording.errors, recording.environment["device"]) == ([], "cuda")
    assert recording.trials.step_ms[0] == pytest.approx(recording.scores.ms[0], rel=0.1)
    assert recording.updates.loss.iloc[-1] == recording.scores["last"][0]
