"""Image files as arrays of bytes, with their channels first."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from trainlab.errors import TrainlabError
from trainlab.runtime.memory import must_fit

_SUFFIXES = {
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
_SPLIT = re.compile(r"(?i)(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?)(?![a-z])")
_UNREADABLE = {".avif", ".heic", ".heif"}  # taken too, so that they fail and are not passed over


def images_in(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """At any depth and through links, without the hidden files that macOS and Jupyter leave."""
    if (real := folder.resolve()) in above:  # a link back up
        return []
    found = []
    for path in _entries(folder):
        if path.is_dir():
            found += images_in(path, above | {real})
        elif path.suffix.lower() in _SUFFIXES | _UNREADABLE:
            found.append(path)
    return found


def _entries(folder: Path) -> list[Path]:
    try:
        paths = sorted(path for path in folder.iterdir() if not _is_hidden(path.name))
    except OSError as error:
        raise TrainlabError(f"cannot read {folder}: {error.strerror}") from None
    if broken := [path for path in paths if not path.exists()]:
        raise TrainlabError(f"{broken[0]} is a link that leads nowhere; mend it or delete it")
    return paths


def by_class(folder: Path) -> dict[Path, str]:
    """Each image's label, which is the name of its folder."""
    if not folder.is_dir():
        raise TrainlabError(f"there is no folder at {folder}")
    labels: dict[Path, str] = {}
    for inner in filter(Path.is_dir, _entries(folder)):
        found = images_in(inner, frozenset([folder.resolve()]))
        is_a_split = _SPLIT.search(inner.name) and not any(path.parent == inner for path in found)
        if is_a_split or not found:
            raise TrainlabError(
                f"{inner} holds no image of its own; path must be the folder whose subfolders are "
                "the classes"
            )
        labels |= dict.fromkeys(found, inner.name)
    if not labels:
        raise TrainlabError(f"{folder} needs a subfolder of images for each class")
    return labels


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def common_shape(paths: Sequence[Path], size: tuple[int, int] | None) -> tuple[int, int, int]:
    """One channel if all are grey, else three. Without a `size`, the first image's."""
    if size is None:
        with _opened(paths[0]) as image:
            size = ImageOps.exif_transpose(image).size[::-1]
    must_fit(f"{len(paths):,} images of {size[0]} × {size[1]}", 3 * len(paths) * size[0] * size[1])
    return 1 if all(map(_is_grey, paths)) else 3, *size


def _is_grey(path: Path) -> bool:
    with _opened(path) as image:
        return image.mode in ("1", "L", "LA")


def read(paths: Sequence[Path], shape: tuple[int, ...], resize: bool) -> NDArray[np.uint8]:
    channels, height, width = shape
    must_fit(
        f"{len(paths):,} images of {height} × {width}", 3 * len(paths) * channels * height * width
    )
    pixels = np.empty((len(paths), *shape), np.uint8)
    for row, path in zip(pixels, paths, strict=True):
        with _opened(path) as opened:
            if opened.mode.startswith(("I", "F")):  # Pillow would clip these to white
                raise TrainlabError(f"{path} has over 8 bits a channel; give such data as NPZ")
            image = ImageOps.exif_transpose(opened).convert("RGBA")
        if image.size != (width, height) and not resize:
            raise TrainlabError(
                f"{path} is {image.height} high and {image.width} wide, and the first image is "
                f"{height} and {width}; set size = [height, width] to resize all"
            )
        # What is transparent shows white, whatever colour the file hides there.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        image = image.convert("L" if channels == 1 else "RGB").resize((width, height))
        row[:] = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return pixels


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise TrainlabError(f"cannot read the image {path}: {error}") from None
