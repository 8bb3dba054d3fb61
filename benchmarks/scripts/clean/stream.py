"""An IterableDataset whose workers shuffle alike, and then each take their share."""

import random

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info


class Stream(IterableDataset):
    def __init__(self):
        self.rows, self.shuffler = torch.randn(192, 5, 3), random.Random(7)

    def __iter__(self):
        order, worker = list(range(len(self.rows))), get_worker_info()
        self.shuffler.shuffle(order)
        for row in order[worker.id :: worker.num_workers]:
            yield {"sequence": self.rows[row], "total": self.rows[row].sum(0)}


if __name__ == "__main__":
    torch.manual_seed(7)
    reader, head = nn.GRU(3, 8, batch_first=True), nn.Linear(8, 3)
    optimizer = torch.optim.RMSprop([*reader.parameters(), *head.parameters()], 0.01)
    for batch in DataLoader(Stream(), batch_size=12, num_workers=2):
        _, last = reader(batch["sequence"])
        loss = nn.functional.huber_loss(head(last[0]), batch["total"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(loss.item().hex())
