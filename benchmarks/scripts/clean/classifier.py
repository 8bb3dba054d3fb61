"""A tutorial's loop: a DataLoader, a schedule, and validation after each epoch."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x = torch.randn(400, 1, 16)
y = x[:, 0, :4].argmax(1)
train = DataLoader(TensorDataset(x[:320], y[:320]), batch_size=32, shuffle=True)
validation = DataLoader(TensorDataset(x[320:], y[320:]), batch_size=32)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv1d(1, 8, 3), nn.BatchNorm1d(8), nn.ReLU())
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(8 * 14, 4)

    def forward(self, x):
        hidden = self.features(x).flatten(1)
        return self.head(self.dropout(hidden))


model = Network()
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)
for epoch in range(3):
    model.train()
    for inputs, labels in train:
        optimizer.zero_grad()
        logits = model(inputs)
        loss = criterion(logits, labels)
        loss.backward()
        optimizer.step()
    scheduler.step()
    model.eval()
    with torch.no_grad():
        right = sum((model(a).argmax(1) == b).sum().item() for a, b in validation)
    print(f"epoch {epoch}: accuracy {right / 80}")
print(sum(each.double().sum().item() for each in model.state_dict().values()).hex())
