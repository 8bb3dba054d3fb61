"""A frozen backbone in eval mode, an averaged teacher, and a schedule made of two."""

import copy

import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(6)
x = torch.randn(96, 8)
loader = DataLoader(TensorDataset(x, x[:, :3].argmax(1)), batch_size=16, shuffle=True)
backbone = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU()).requires_grad_(False)
head = nn.Sequential(nn.Dropout(0.1), nn.Linear(16, 3))
model = nn.Sequential(backbone, head)
teacher = copy.deepcopy(model).requires_grad_(False)
optimizer = torch.optim.SGD(head.parameters(), 0.1)
parts = [lr_scheduler.LinearLR(optimizer, 0.1), lr_scheduler.CosineAnnealingLR(optimizer, 50)]
schedule = lr_scheduler.SequentialLR(optimizer, parts, [100])
for _ in range(3):
    model.train()
    backbone.eval()
    for inputs, labels in loader:
        with torch.no_grad():
            wanted = teacher(inputs).softmax(1)
        logits = checkpoint(model, inputs, use_reentrant=False)
        loss = nn.functional.nll_loss(logits.log_softmax(1), labels)
        loss = loss + 0.1 * nn.functional.cross_entropy(logits, wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        for slow, fast in zip(teacher.parameters(), model.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.1)
print(loss.item().hex())
