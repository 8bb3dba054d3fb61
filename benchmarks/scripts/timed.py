"""A script with steps of about 10 ms, which its model or its loader can be made to limit."""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

BLOCKS = 10
SECONDS_A_BATCH = 0


class Rows(Dataset):
    def __init__(self):
        self.x = torch.randn(4096, 192)

    def __len__(self):
        return len(self.x)

    def __getitems__(self, rows):
        time.sleep(SECONDS_A_BATCH)  # as a disk would
        return self.x[rows], self.x[rows, :4].argmax(1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(int(sys.argv[1]))
    workers = 1 if SECONDS_A_BATCH else 0
    loader = DataLoader(Rows(), 128, shuffle=True, num_workers=workers, collate_fn=tuple)
    blocks = nn.ModuleList(nn.Sequential(nn.Linear(192, 192), nn.Tanh()) for _ in range(BLOCKS))
    head = nn.Linear(192, 4)
    optimizer = torch.optim.Adam([*blocks.parameters(), *head.parameters()], 3e-4)
    starts = []
    for _ in range(3):
        for x, y in loader:
            starts.append(time.perf_counter())
            for block in blocks:
                x = x + 0.1 * block(x)
            loss = nn.functional.cross_entropy(head(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    print("ms a step", 1000 * (starts[-1] - starts[9]) / (len(starts) - 10))
