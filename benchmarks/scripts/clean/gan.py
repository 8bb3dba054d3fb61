"""Two networks that take turns, each with an optimizer."""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as entropy

torch.manual_seed(3)
generator = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 2))
critic = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(), nn.Dropout(0.1), nn.Linear(16, 1))
of_generator = torch.optim.Adam(generator.parameters(), 0.002)
of_critic = torch.optim.Adam(critic.parameters(), 0.002)
true, false = torch.ones(32, 1), torch.zeros(32, 1)
for _ in range(15):
    with torch.no_grad():
        fake = generator(torch.randn(32, 4))
    of_critic.zero_grad()
    entropy(critic(torch.randn(32, 2) + 3), true).backward()
    entropy(critic(fake), false).backward()
    of_critic.step()

    of_generator.zero_grad()
    loss = entropy(critic(generator(torch.randn(32, 4))), true)
    loss.backward()
    of_generator.step()
print(loss.item().hex())
