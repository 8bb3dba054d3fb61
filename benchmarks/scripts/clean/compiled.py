"""A model under `torch.compile`, with the backend that the first argument names."""

import sys

import torch
from torch import nn

torch.manual_seed(8)
x = torch.randn(128, 8)
y = x[:, :3].argmax(1)
network = nn.Sequential(nn.Linear(8, 16), nn.SiLU(), nn.Dropout(0.1), nn.Linear(16, 3))
model = torch.compile(network, backend=sys.argv[1], fullgraph=True)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(12):
    rows = torch.randint(128, (32,))
    loss = nn.functional.cross_entropy(model(x[rows]), y[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item().hex(), dict(torch._dynamo.utils.counters["stats"]))
