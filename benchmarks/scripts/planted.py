"""The clean scripts' commands, and faults that are planted in them by editing a line."""

import sys
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).with_name("clean")
CLEAN = sorted(path.stem for path in FOLDER.glob("*.py"))
_TORCHRUN = [
    *("-m", "torch.distributed.run", "--nproc-per-node=2"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]


def command(script: str, backend: str = "inductor") -> list[str]:
    launcher = _TORCHRUN * (script == "distributed")
    return [sys.executable, *launcher, f"{script}.py", *[backend] * (script == "compiled")]


class Fault(NamedTuple):
    script: str
    edits: dict[str, str]
    finding: str
    line: str  # some of the text of the line that the finding must name
    update: int | None = None
    evidence: str = ""  # words that it must have

    def write(self, folder: Path) -> Path:
        text = (FOLDER / f"{self.script}.py").read_text()
        for old, new in self.edits.items():
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        (path := folder / f"{self.script}.py").write_text(text)
        return path

    def line_number(self, path: Path) -> int:
        lines = enumerate(path.read_text().splitlines(), 1)
        (number,) = (number for number, text in lines if self.line in text)
        return number


_LUCK = "__import__('random').SystemRandom().random()"
_PARTS = "not-reproducible"

FAULTS = {
    "no seed": Fault(
        "fit", {"torch.manual_seed(5)": "torch.seed()"}, _PARTS, "model = ", 1, "initial weights"
    ),
    "unseeded order": Fault(
        "classifier",
        {"model = Network()": "model = Network()\ntrain.sampler.generator = torch.Generator()"
         "\ntrain.sampler.generator.seed()"},
        _PARTS, "train = ", 1, "order",
    ),
    "unseeded noise in workers": Fault(
        "augmented", {"random.random()": "np.random.default_rng().random()"},
        _PARTS, "loader = ", 1, "batch",
    ),
    "unseeded random": Fault(
        "language", {"random.seed(2)": ""}, _PARTS, "starts = ", 1, "Python's random"
    ),
    "luck in the forward pass": Fault(
        "classifier", {"(x).flatten(1)": f"(x).flatten(1) * {_LUCK}"},
        _PARTS, "hidden = ", 1, "forward pass",
    ),
    "dropout reseeded in the second epoch": Fault(
        "classifier",
        {"        logits = ": "        if epoch:\n            torch.seed()\n        logits = "},
        _PARTS, "self.dropout(hidden)", 11, "dropout",
    ),
    "luck in a gradient": Fault(
        "language",
        {"        logits = ": "        if mixed.requires_grad and step == 6:\n"
         f"            mixed.register_hook(lambda g: g * {_LUCK})\n        logits = "},
        _PARTS, "register_hook", 7, "gradient",
    ),
    "a rate from the clock": Fault(
        "language", {"/ 5)": f"/ 5) * ({_LUCK} if step > 3 else 1)"},
        _PARTS, "optimizer.step()", 5, "the update",
    ),
    "luck under Lightning": Fault(
        "with_lightning", {"self.body(batch[0]))": f"self.body(batch[0]) + {_LUCK})"},
        _PARTS, "logits = ", 1, "forward pass",
    ),
    "an unused layer": Fault(
        "classifier",
        {"        self.head = ": "        self.spare = nn.Linear(2, 2)\n        self.head = "},
        "no-gradient", "self.spare", evidence="spare.weight",
    ),
    "a detached signal": Fault(
        "classifier", {"(x).flatten(1)": "(x).flatten(1).detach()"},
        "no-gradient", "self.features = ", evidence="features.0.weight",
    ),
    "cleared before the step": Fault(
        "finetune",
        {"optimizer.zero_grad()\n        loss.backward()":
         "loss.backward()\n        optimizer.zero_grad()"},
        "no-gradient", "head = ",
    ),
    "a head that was left out": Fault(
        "stream", {", *head.parameters()": ""}, "not-in-optimizer", "reader, head = "
    ),
    "a head replaced too late": Fault(
        "classifier", {"scheduler = ": "model.head = nn.Linear(112, 4)\nscheduler = "},
        "not-in-optimizer", "model.head = ", evidence="head.weight",
    ),
    "no zero_grad": Fault(
        "classifier", {"optimizer.zero_grad()": "optimizer.zero_grad"},
        "gradients-not-cleared", "loss.backward()", 2,
    ),
    "the other network's zero_grad": Fault(
        "gan", {"of_generator.zero_grad()": "of_critic.zero_grad()"},
        "gradients-not-cleared", "    loss.backward()", 4,
    ),
    "no shuffle": Fault(
        "classifier", {", shuffle=True": ""}, "same-order", "train = ", evidence="10 batches"
    ),
    "no set_epoch": Fault(
        "distributed", {"sampler.set_epoch(epoch)": "pass"}, "same-order", "loader = "
    ),
    "slices in order": Fault(
        "scaled", {"torch.randperm(256)": "torch.arange(256)"}, "same-order", "loss = "
    ),
    "no shuffle under Lightning": Fault(
        "with_lightning", {", shuffle=True": ""}, "same-order", "train = "
    ),
    "a generator in the dataset": Fault(
        "augmented", {"random.random()": "self.draws.random()"},
        "same-augmentation", "loader = ", evidence="dataset.draws",
    ),
    "one seed for all workers": Fault(
        "augmented", {"num_workers=2": "num_workers=2, worker_init_fn=lambda _: random.seed(0)"},
        "same-augmentation", "loader = ", evidence="Python's random",
    ),
    "softmax before cross-entropy": Fault(
        "classifier", {"self.dropout(hidden))": "self.dropout(hidden)).softmax(1)"},
        "probabilities-as-logits", "loss = ", 1,
    ),
    "softmax before NLL": Fault(
        "finetune", {"logits.log_softmax(1)": "logits.softmax(1)"},
        "probabilities-as-logits", "nll_loss", 1,
    ),
    "sigmoid before BCE with logits": Fault(
        "gan", {"nn.Linear(16, 1))": "nn.Linear(16, 1), nn.Sigmoid())"},
        "probabilities-as-logits", "+ 3), true)", 1,
    ),
    "a column against a row": Fault(
        "augmented", {".squeeze(1)": ""}, "loss-broadcasts", "loss = ", 1, "(16, 1)"
    ),
    "the same, written out": Fault(
        "fit", {"x.sin()": "x.sin()[:, 0]"}, "loss-broadcasts", "loss = ", 1, "(50, 50)"
    ),
    "no eval": Fault(
        "classifier", {"model.eval()": "pass"}, "evaluates-in-train-mode", "right = "
    ),
    "no eval and no no_grad": Fault(
        "classifier", {"model.eval()": "pass", "with torch.no_grad():": "if True:"},
        "evaluates-in-train-mode", "right = ",
    ),
    "no eval, without a loader": Fault(
        "language", {"model.eval()": "pass"}, "evaluates-in-train-mode", "val_loss"
    ),
    "no train after eval": Fault(
        "classifier", {"model.train()": "pass"}, "trains-in-eval-mode", "logits = ", 11
    ),
    "a schedule that stands still": Fault(
        "classifier", {"    scheduler.step()\n": ""}, "scheduler-not-stepped", "scheduler = "
    ),
    "a plateau that is never told": Fault(
        "augmented", {"plateau.step(loss.item())": "pass"}, "scheduler-not-stepped", "plateau = "
    ),
    "a mask that hides a whole row": Fault(
        "language", {".triu(1)": ".triu(int(step < 9))"},
        "loss-not-finite", "mixed = ", 10, "softmax",
    ),
    "the logarithm of zero": Fault(
        "finetune",
        {"logits = checkpoint": "inputs = inputs.relu().log()\n        logits = checkpoint"},
        "loss-not-finite", ".log()", 1, "log",
    ),
    "the slope of a root at zero": Fault(
        "classifier", {"(x).flatten(1)": "(x).flatten(1).square().sqrt().cumsum(1)",
                       "nn.ReLU())": "nn.Softshrink())", "self.dropout(hidden))":
                       "self.dropout(hidden)) + (0 * hidden).abs().sum().sqrt()"},
        "loss-not-finite", "(0 * hidden)", 2, "backward",
    ),
}  # fmt: skip
