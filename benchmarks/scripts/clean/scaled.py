"""Mixed precision. The scale starts too high, and two optimizers share one backward pass."""

import torch
from torch import nn

torch.manual_seed(4)
x = torch.randn(256, 8)
y = x[:, :3].argmax(1)
model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 3))
matrices = torch.optim.SGD([p for p in model.parameters() if p.ndim == 2], 0.1)
vectors = torch.optim.Adam([p for p in model.parameters() if p.ndim == 1], 0.01)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22)
for _ in range(2):
    for rows in torch.randperm(256).split(32):
        with torch.autocast("cpu", torch.float16):
            loss = nn.functional.cross_entropy(model(x[rows]), y[rows])
        scaler.scale(loss).backward()
        scaler.step(matrices)
        scaler.step(vectors)
        scaler.update()
        model.zero_grad()
        print(loss.item())
