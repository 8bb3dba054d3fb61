"""The built-in data sets, read into arrays with their channels first."""

import zipfile
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trainlab.components.catalog import Catalog, Level
from trainlab.data.arrays import Arrays, Contents
from trainlab.data.download import Archive, ensure
from trainlab.data.splits import Data
from trainlab.files import atomic_write
from trainlab.runtime.seeding import seeded
from trainlab.store.records import Legend
from trainlab.study.values import Count
from trainlab.tasks import Task
from trainlab.tasks.classification import Classification


class Dataset(Level):
    default_scaling: ClassVar[str]
    reads_files: ClassVar[bool] = False  # the user's, from the study's folder
    only_task: ClassVar[type[Task] | None] = None

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Data:
        """`root` is where public sets are kept. With no `task`, the targets must make it plain."""
        raise NotImplementedError


class BuiltIn(Dataset):
    only_task = Classification
    class_names: ClassVar[tuple[str, ...]] = ()  # by default their numbers

    def read(self, root: Path) -> Arrays:
        """The set's arrays, after fetching whatever `root` lacks."""
        raise NotImplementedError

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Contents:
        arrays = self.read(root)
        numbers = tuple(map(str, range(int(arrays.train_y.max()) + 1)))
        return Contents(arrays, Legend(classes=self.class_names or numbers), public=True)


DATASETS = Catalog[Dataset]("dataset")


@DATASETS.add("mnist1d")
class Mnist1D(BuiltIn):
    """MNIST-1D (Greydanus): 4,000 + 1,000 sequences of length 40. Generated, not downloaded."""

    default_scaling = "none"
    shuffled: bool = False  # the 40 values in one other order, which hides their neighbours

    def read(self, root: Path) -> Arrays:
        cache = root / "MNIST1D" / f"mnist1d{'-shuffled' * self.shuffled}.npz"
        try:
            with np.load(cache, allow_pickle=False) as stored:
                return Arrays(*(stored[name] for name in Arrays._fields))
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
            arrays = _generate_mnist1d(self.shuffled)
        with atomic_write(cache) as file:
            np.savez(file, **arrays._asdict())
        return arrays


def _generate_mnist1d(shuffled: bool) -> Arrays:
    # Not `get_dataset`, which downloads a pickle.
    from mnist1d.data import get_dataset_args, make_dataset

    arguments = get_dataset_args()
    arguments.shuffle_seq = shuffled
    with seeded("mnist1d"):  # it reseeds the global generators itself, and they are put back
        made = make_dataset(arguments)
    # Rounding to float32 hides the last bits in which machines' exp and log differ. Those move a
    # value by up to 2e-15, and none lies within 2e-14 of where it would round the other way.
    train_x, test_x = (made[name][:, None].astype(np.float32) for name in ("x", "x_test"))
    return Arrays(train_x, made["y"], test_x, made["y_test"])


@DATASETS.add("generated")
class Generated(BuiltIn):
    """Ten random patterns under noise, in MNIST's shape. For timing; accuracy means little."""

    default_scaling = "standard"
    examples: Annotated[Count, Field(ge=100, le=1_000_000)] = 10_000

    def read(self, root: Path) -> Arrays:
        draws = np.random.default_rng(0)
        patterns = draws.integers(64, size=(10, 1, 7, 7), dtype=np.uint8).repeat(4, 2).repeat(4, 3)
        y = np.arange(self.examples + self.examples // 5) % len(patterns)
        x = patterns[y] + draws.integers(192, size=(len(y), 1, 28, 28), dtype=np.uint8)
        cut = self.examples
        return Arrays(x[:cut], y[:cut], x[cut:], y[cut:])


@DATASETS.add("mnist")
class Mnist(BuiltIn):
    """MNIST (LeCun, Cortes, Burges): 60,000 + 10,000 digits of 28 × 28."""

    default_scaling = "unit"
    torchvision_name: ClassVar[str] = "MNIST"
    files: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
        "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
        "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
        "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
    }

    def read(self, root: Path) -> Arrays:
        import torchvision.datasets

        published = getattr(torchvision.datasets, self.torchvision_name)
        folder = root / self.torchvision_name / "raw"
        for name, md5 in self.files.items():
            urls = [f"{mirror}{name}.gz" for mirror in published.mirrors]
            ensure(Archive(urls, dict(published.resources)[f"{name}.gz"], {name: md5}), folder)
        return Arrays(*(_read_idx(folder / name) for name in self.files))


def _read_idx(path: Path) -> NDArray[np.uint8]:
    if "labels" in path.name:
        return np.fromfile(path, np.uint8, offset=8)
    return np.fromfile(path, np.uint8, offset=16).reshape(-1, 1, 28, 28)


@DATASETS.add("fashion_mnist")
class FashionMnist(Mnist):
    """Fashion-MNIST (Zalando Research): 60,000 + 10,000 garments of 28 × 28."""

    torchvision_name = "FashionMNIST"
    class_names = (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    )
    files: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "train-labels-idx1-ubyte": "9018921c3c673c538a1fc5bad174d6f9",
        "t10k-images-idx3-ubyte": "8181f5470baa50b63fa0f6fddb340f0a",
        "t10k-labels-idx1-ubyte": "15d484375f8d13e6eb1aabb0c3f46965",
    }


@DATASETS.add("cifar10")
class Cifar10(BuiltIn):
    """CIFAR-10 (Krizhevsky, Nair, Hinton): 50,000 + 10,000 colour images of 32 × 32."""

    default_scaling = "symmetric"
    class_names = (
        *("airplane", "automobile", "bird", "cat", "deer"),
        *("dog", "frog", "horse", "ship", "truck"),
    )
    # The binary release, since the Python one is a pickle.
    archive: ClassVar[Archive] = Archive(
        urls=["https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"],
        md5="c32a1d4ab5d03f1284b67883e8d87530",
        members={
            "data_batch_1.bin": "5dd7e06a14cb22eb9f671a540d1b7c25",
            "data_batch_2.bin": "5ea93a67294ea407fff1d09f752e9692",
            "data_batch_3.bin": "942cd6a4bcdd0dd3c604fbe906cb4421",
            "data_batch_4.bin": "ae636b3ba5c66a11e91e8cb52e771fcb",
            "data_batch_5.bin": "53f37980c15c3d472c316c40844f3f0d",
            "test_batch.bin": "803d5f7f4d78ea53de84dbe85f74fb6d",
        },
    )

    def read(self, root: Path) -> Arrays:
        folder = root / "cifar-10-batches-bin"
        ensure(self.archive, folder)
        record = np.dtype([("label", np.uint8), ("pixels", np.uint8, (3, 32, 32))])
        *batches, test = (np.fromfile(folder / name, record) for name in self.archive.members)
        train = np.concatenate(batches)
        return Arrays(train["pixels"], train["label"], test["pixels"], test["label"])
