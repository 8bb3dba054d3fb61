"""An ordinary script, with three mistakes that raise no error. To find them, in this folder:

trainlab check -- python train.py
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x = torch.randn(1000, 20)
y = x[:, :5].argmax(1)
loader = DataLoader(TensorDataset(x[:800], y[:800]), batch_size=32, shuffle=True)

model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Dropout(), nn.Linear(64, 5), nn.Softmax(1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=4)

for epoch in range(4):
    for inputs, labels in loader:
        loss = nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        accuracy = (model(x[800:]).argmax(1) == y[800:]).float().mean()
    print(f"epoch {epoch}: accuracy {accuracy:.3f}")
