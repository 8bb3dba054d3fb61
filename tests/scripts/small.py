"""A script of a few lines, into which a test puts its own."""

import sys
from pathlib import Path

import trainlab

_TEXT = """
import os, pathlib, sys, time, torch
from torch.utils.data import DataLoader
{start}
class Rows:
    def __len__(self):
        return 4 * {updates}
    def __getitem__(self, index):
        {loading}
        return torch.full([8], index / 100)
torch.manual_seed({seed})
model = torch.nn.Linear(8, 3, bias=False)
optimizer = torch.optim.SGD(model.parameters(), {lr})
for step, x in enumerate(DataLoader(Rows(), 4, shuffle=True, num_workers={workers}), 1):
    loss = (model(x) - 1).square().mean()
    {forward}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    {stepped}
{end}
"""
_PARTS = dict.fromkeys(["start", "loading", "forward", "stepped", "end"], "")


def text(**parts):
    return _TEXT.format(**_PARTS | {"updates": 12, "seed": 0, "lr": 0.1, "workers": 0} | parts)


def script(*arguments, **options):
    return trainlab.Script([sys.executable, "train.py", *arguments], **options)


def written(**parts):
    Path("train.py").write_text(text(**parts))
    return script()
