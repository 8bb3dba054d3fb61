"""Next-token prediction, held to closed forms and to a plain loop."""

import hashlib
import math
import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from helpers import CPU, TINY, bench, cells, pack, run, study
from torch import nn
from torch.nn.functional import cross_entropy

import trainlab
from trainlab import TrainlabError
from trainlab.data.download import Archive
from trainlab.data.text import Shakespeare
from trainlab.engines.execute import execute
from trainlab.engines.reference import ReferenceLearner

WORDS = ["abc\n", "déf\n", "ghi\n", "jkl\n"]
TEXT = "".join(np.random.default_rng(0).choice(WORDS, 1500))
GPT = {"name": "gpt", **TINY, "context": 8}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    (path := tmp_path_factory.mktemp("text") / "words.txt").write_text(TEXT)
    return {"name": "text", "path": str(path)}


@pytest.fixture(scope="module")
def learned(text, tmp_path_factory):
    settings = {"model": GPT, "batch_size": 32, "steps": 200, "keep_weights": True}
    return bench(tmp_path_factory.mktemp("learned"), dataset=text, **settings)


def test_a_gpt_reaches_the_entropy_of_its_text_and_cannot_see_ahead(learned):
    entropy = math.log(4) / 4  # one character in four is a free choice among four
    (cell,) = learned.cells.itertuples()
    assert cell.metric == "loss"
    assert 0.98 * entropy < cell.test_loss < 1.15 * entropy
    assert cell.test_accuracy == pytest.approx(13 / 16, abs=0.03)


def test_the_trivial_baseline_is_the_unigram_loss(learned):
    counts, tested = Counter(TEXT[1:4860]), TEXT[5401:]
    expected = -np.mean([math.log(counts[each] / counts.total()) for each in tested])
    assert learned.cells.test_trivial[0] == pytest.approx(expected, rel=1e-5)


def test_it_is_reported_verified_and_predicts_the_next_character(learned, tmp_path):
    assert "unigram" in trainlab.report(learned, tmp_path).read_text()
    assert trainlab.verify(learned, workers=0, progress=False).same
    (tmp_path / "prompts.txt").write_text("ab\r\nd\r\ngh\r\n")
    assert list(trainlab.predict(learned, tmp_path / "prompts.txt").Label) == ["c", "é", "i"]
    with pytest.raises(TrainlabError, match="'z' is not in the training text"):
        trainlab.predict(learned, ["az"])


def test_a_text_is_the_same_whichever_system_saved_it(text, tmp_path):
    saved = "\ufeff" + TEXT.replace("\n", "\r\n").replace("é", "e\u0301")
    (tmp_path / "other.txt").write_bytes(saved.encode())
    both = cells(dataset=[text, text | {"path": str(tmp_path / "other.txt")}], model=GPT)
    assert len({cell.source.checksum for cell in both}) == 1


@pytest.mark.parametrize("context", [8, 37])
def test_each_held_out_token_is_scored_once_and_never_trained_on(tmp_path, context):
    (tmp_path / "distinct.txt").write_text("".join(map(chr, range(0x4E00, 0x4E00 + 1000))))
    dataset = {"name": "text", "path": str(tmp_path / "distinct.txt")}
    (cell,) = cells(dataset=dataset, model=GPT | {"context": context}, batch_size=4)
    feed = cell.recipe.feed(cell.source, CPU)
    tested = torch.cat([batch.y.flatten() for batch in feed.evaluation(feed.splits.test)])
    assert tested[tested >= 0].tolist() == list(range(901, 1000))
    epochs = [list(feed.training(0, epoch)) for epoch in range(1, 9)]
    assert all(torch.equal(x + 1, y) and y.max() < 810 for epoch in epochs for x, y in epoch)
    assert len({int(epoch[0].x[0, 0]) % context for epoch in epochs}) > 1


@pytest.mark.usefixtures("pinned_switches")
def test_the_standard_recipe_gives_a_plain_loops_weights(text):
    adamw = {
        "name": "adamw",
        "betas": [0.9, 0.99],
        "weight_decay": 0.1,
        "decay_only_matrices": True,
    }
    schedule = {"name": "cosine", "warmup": 0.25, "final": 0.1}
    settings = {"optimizer": adamw, "schedule": schedule, "clip": 0.3, "steps": 12, "batch_size": 8}
    (cell,) = cells(dataset=text, model=GPT, dtype="float64", **settings)
    network = cell.recipe.network(cell.source, 0)
    groups = [
        {"params": [w for w in network.parameters() if w.ndim == dimensions], "weight_decay": decay}
        for dimensions, decay in [(2, 0.1), (1, 0)]
    ]
    optimizer, schedulers = torch.optim.AdamW(groups, 0.01, (0.9, 0.99)), torch.optim.lr_scheduler
    phases = [
        schedulers.LinearLR(optimizer, 1 / 4, 1, 3),
        schedulers.CosineAnnealingLR(optimizer, 9, 0.001),
    ]
    scheduler = schedulers.SequentialLR(optimizer, phases, [3])
    for _, (x, y) in zip(
        range(12), cell.recipe.feed(cell.source, CPU).training(0, 1), strict=False
    ):
        optimizer.zero_grad()
        cross_entropy(network(x).transpose(1, 2), y).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.3)
        optimizer.step()
        scheduler.step()
    (outcome,) = execute(pack([cell]))
    for name, weight in network.state_dict().items():
        assert outcome.weights[name] == pytest.approx(weight.numpy(), abs=1e-9), name


def test_a_gpt_has_nanogpts_weights(tmp_path):
    (tmp_path / "65.txt").write_text("".join(map(chr, range(33, 98))) * 20)
    (cell,) = cells(dataset={"name": "text", "path": str(tmp_path / "65.txt")}, model=None)
    per_block = 12 * 128**2 + 2 * 128
    assert cell.parameters == 4 * per_block + (65 + 64 + 1) * 128
    network = ReferenceLearner(pack([cell])).network
    assert network.tokens.weight is network.output.weight


class Bigram(nn.Embedding):
    def __init__(self, vocab_size):
        super().__init__(vocab_size, vocab_size)


def test_rows_of_ids_train_alike_as_arrays_and_as_a_dataset_and_padding_counts_for_nothing(
    tmp_path,
):
    tokens = (np.arange(300)[:, None] // 7 + np.arange(6)) % 9
    x, y = tokens[:, :-1], np.where(np.arange(5) < 3, tokens[:, 1:], -100)

    def streamed():
        return torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))

    settings = {"task": "language", "model": Bigram, "lr": 0.3, "epochs": 10, "keep_weights": True}
    forms = [{"name": "tensors", "x": x, "y": y}, streamed]
    results = run(tmp_path, dataset=forms, **settings)
    assert results.trials.fingerprint.nunique() == 1
    assert list(results.cells.test_accuracy) == [1, 1]
    found = trainlab.predict(
        results, x[:1], study(dataset=forms, **settings), where={"dataset": "tensors"}
    )
    assert list(found.Label) == [y[0, 2] + 2]
    with pytest.raises(TrainlabError, match="does not shift them"):
        cells(dataset={"name": "tensors", "x": x, "y": x}, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "mlp"}, "mlp is not for language"),
        ({"norm": "batch"}, "would mix the tokens"),
        ({"scaling": "standard"}, "has tokens"),
        ({"model": GPT | {"context": 4000}}, "too few for three splits"),
        ({"model": GPT | {"heads": 3}}, "3 heads do not divide"),
        ({"dataset": "mnist1d"}, "for the task language"),
    ],
)
def test_what_does_not_suit_language_is_refused(text, settings, message):
    with pytest.raises(TrainlabError, match=message):
        cells(**{"dataset": text, "model": GPT} | settings)


def test_smoothed_losses_are_not_ranked_against_plain_ones(text):
    losses = ["cross_entropy", {"name": "cross_entropy", "label_smoothing": 0.1}]
    assert cells(dataset=text, model=GPT, loss=losses)[0].recipe.metric.label == "perplexity"


def test_a_text_that_is_not_packed_is_downloaded_as_it_is(tmp_path, monkeypatch):
    (served := tmp_path / "served").mkdir()
    (served / "input.txt").write_text(TEXT)
    md5 = hashlib.md5(TEXT.encode()).hexdigest()
    handler = partial(SimpleHTTPRequestHandler, directory=served)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/input.txt"
        monkeypatch.setattr(Shakespeare, "archive", Archive([url], md5, {"input.txt": md5}))
        assert Shakespeare().load(tmp_path).legend.classes == tuple(sorted(set(TEXT)))
        server.shutdown()
