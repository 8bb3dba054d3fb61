"""No DataLoader and no epochs: a masked transformer, accumulation, and a rate set by hand."""

import math
import random

import torch
from torch import nn
from torch.nn import functional

torch.manual_seed(2)
random.seed(2)
text = torch.arange(2000) * 7 % 11


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 16)
        self.qkv = nn.Linear(16, 48)
        self.dropout = nn.Dropout(0.1)
        self.output = nn.Linear(16, 11, bias=False)
        self.output.weight = self.embedding.weight

    def forward(self, ids, targets):
        q, k, v = self.qkv(self.embedding(ids)).chunk(3, -1)
        future = torch.ones(8, 8, dtype=torch.bool).triu(1)
        scores = (q @ k.mT / 4).masked_fill(future, -math.inf)
        mixed = scores.softmax(-1) @ v
        logits = self.output(self.dropout(mixed))
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def batch():
    starts = torch.tensor([random.randrange(1900) for _ in range(8)])
    places = starts[:, None] + torch.arange(8)
    return text[places], text[places + 1]


model = Model()
optimizer = torch.optim.AdamW(model.parameters())
for step in range(24):
    optimizer.param_groups[0]["lr"] = 0.01 * min(1, (step + 1) / 5)
    for _ in range(3):
        loss = model(*batch()) / 3
        loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)
    if step % 8 == 7:
        model.eval()
        with torch.inference_mode():
            print(f"val_loss {model(*batch()).item()}")
        model.train()
