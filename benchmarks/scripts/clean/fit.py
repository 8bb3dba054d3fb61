"""L-BFGS on all of the data, with a closure and a loss written out."""

import torch
from torch import nn

torch.manual_seed(5)
x = torch.linspace(-2, 2, 50)[:, None]
y = x.sin()
model = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.LBFGS(model.parameters(), lr=0.3, max_iter=3)


def closure():
    optimizer.zero_grad()
    loss = ((model(x) - y) ** 2).mean()
    loss.backward()
    return loss


for _ in range(8):
    print(optimizer.step(closure).item())
