"""Downloads, from a server of the test's own, of miniature sets in the published layouts."""

import gzip
import hashlib
import http.server
import io
import struct
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torchvision.datasets
from helpers import run

from trainlab import TrainlabError
from trainlab.data.datasets import DATASETS, Cifar10, Mnist
from trainlab.data.download import Archive

RANDOM = np.random.default_rng(0)
DIGITS = RANDOM.integers(256, size=(30, 28, 28), dtype=np.uint8)
PHOTOS = RANDOM.integers(256, size=(60, 3, 32, 32), dtype=np.uint8)
LABELS = np.arange(60, dtype=np.uint8) % 10


def md5(content):
    return hashlib.md5(content).hexdigest()


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def server(monkeypatch):
    files, fetched = {}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path[1:] in files else 404)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            fetched.append(self.path[1:])
            self.wfile.write(files.get(self.path[1:], b""))

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{httpd.server_port}/"
        _publish_digits(monkeypatch, url, files)
        _publish_photos(monkeypatch, url, files)
        yield SimpleNamespace(files=files, fetched=fetched)
        httpd.shutdown()


def _publish_digits(monkeypatch, url, files):
    parts = DIGITS[:20], LABELS[:20], DIGITS[20:], LABELS[20:30]
    raw = dict(zip(Mnist.files, map(idx, parts), strict=True))
    packed = {f"{name}.gz": gzip.compress(content) for name, content in raw.items()}
    files |= packed
    for level in (DATASETS["mnist"], DATASETS["fashion_mnist"]):
        published = getattr(torchvision.datasets, level.torchvision_name)
        monkeypatch.setattr(level, "files", {name: md5(content) for name, content in raw.items()})
        monkeypatch.setattr(published, "mirrors", [f"{url}dead-mirror/", url])
        monkeypatch.setattr(published, "resources", [(n, md5(c)) for n, c in packed.items()])


def _publish_photos(monkeypatch, url, files):
    records = np.column_stack([LABELS, PHOTOS.reshape(60, -1)])
    members = dict(zip(Cifar10.archive.members, map(bytes, np.split(records, 6)), strict=True))
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in members.items():
            entry = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    files["cifar.tar.gz"] = packed.getvalue()
    checksums = {name: md5(content) for name, content in members.items()}
    archive = Archive([f"{url}cifar.tar.gz"], md5(packed.getvalue()), checksums)
    monkeypatch.setattr(Cifar10, "archive", archive)


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist"])
def test_digits_are_read_as_torchvision_reads_them(server, tmp_path, name):
    arrays = DATASETS[name]().read(tmp_path)
    published = getattr(torchvision.datasets, DATASETS[name].torchvision_name)
    for train, (x, y) in {True: arrays[:2], False: arrays[2:]}.items():
        expected = published(tmp_path, train=train)
        assert np.array_equal(x[:, 0], expected.data)
        assert np.array_equal(y, expected.targets)


def test_cifar10_is_read_in_order_with_its_colour_planes(server, tmp_path):
    arrays = Cifar10().read(tmp_path)
    for array, expected in zip(
        arrays, [PHOTOS[:50], LABELS[:50], PHOTOS[50:], LABELS[50:]], strict=True
    ):
        assert np.array_equal(array, expected)


def test_readers_that_start_together_download_once(server, tmp_path):
    Cifar10().read(tmp_path / "alone")
    requests_of_one_download = len(server.fetched)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(Cifar10().read, [tmp_path / "together"] * 3))
    assert len(server.fetched) == 2 * requests_of_one_download > 0


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_a_run_downloads_and_trains_on_images(server, tmp_path, monkeypatch, name):
    monkeypatch.setenv("TRAINLAB_DATA", str(tmp_path / "data"))
    models = ["mlp", {"name": "resnet", "channels": 4, "blocks": 1}]
    results = run(tmp_path / "out", dataset=name, model=models, augment="crop")
    assert list(results.trials.status) == ["ok", "ok"]
    server.fetched.clear()
    assert run(tmp_path / "out", dataset=name).trials.status[0] == "ok"
    assert server.fetched == []


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("mnist", "MNIST/raw/t10k-images-idx3-ubyte"),
        ("fashion_mnist", "FashionMNIST/raw/train-labels-idx1-ubyte"),
        ("cifar10", "cifar-10-batches-bin/data_batch_3.bin"),
    ],
)
def test_a_truncated_file_is_named_and_deleting_it_mends_it(server, tmp_path, name, file):
    DATASETS[name]().read(tmp_path)
    whole = (tmp_path / file).read_bytes()
    (tmp_path / file).write_bytes(whole[:-1])
    with pytest.raises(TrainlabError, match=f"{tmp_path / file} is truncated"):
        DATASETS[name]().read(tmp_path)
    (tmp_path / file).unlink()
    DATASETS[name]().read(tmp_path)
    assert (tmp_path / file).read_bytes() == whole


@pytest.mark.parametrize("served", [None, b"<html>Moved</html>"])
def test_a_failed_download_says_what_to_put_where_and_that_works(server, tmp_path, served):
    folder, archive = tmp_path / "cifar-10-batches-bin", server.files.pop("cifar.tar.gz")
    if served:
        server.files["cifar.tar.gz"] = served
    advice = f"{folder}/data_batch_1.bin is missing.*cifar.tar.gz and put it in {folder}"
    with pytest.raises(TrainlabError, match=advice):
        Cifar10().read(tmp_path)
    assert [path for path in folder.iterdir() if path.name != ".lock"] == []

    (folder / "cifar.tar.gz").write_bytes(archive[:5000])
    with pytest.raises(TrainlabError, match=f"cannot unpack .* from {folder}/cifar.tar.gz"):
        Cifar10().read(tmp_path)
    (folder / "cifar.tar.gz").write_bytes(archive)
    assert np.array_equal(Cifar10().read(tmp_path).test_x, PHOTOS[50:])
