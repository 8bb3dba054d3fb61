"""A regression, on a Dataset that adds noise in two loader workers."""

import random

import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, Dataset


class Noisy(Dataset):
    def __init__(self):
        self.draws = np.random.default_rng(0)
        self.x = self.draws.normal(size=(128, 6)).astype("float32")

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        noise = 0.1 * torch.randn(6) * random.random()
        return torch.from_numpy(self.x[index]) + noise, self.x[index].sum()


def main():
    torch.manual_seed(1)
    loader = DataLoader(Noisy(), batch_size=16, shuffle=True, num_workers=2)
    model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
    for _ in range(2):
        for x, y in loader:
            loss = mse_loss(model(x).squeeze(1), y)
            loss.backward()
            optimizer.step()
            model.zero_grad(set_to_none=False)
        plateau.step(loss.item())
    print(loss.item().hex())


if __name__ == "__main__":
    main()
