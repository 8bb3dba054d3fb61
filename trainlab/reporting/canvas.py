"""What figures are drawn on. Each is drawn twice: for a page, and for a phone."""

import io
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from PIL import Image

from trainlab.wording import short

COLOURS = [sns.color_palette("colorblind")[index] for index in (0, 1, 2, 4, 3, 9, 5, 7)]
MARKERS = "oDs^vPX*"  # so that colour never stands alone
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], "0.35"

_LINE, _FIXED_HEIGHT = 0.155, 2.9  # inches
_LONGEST_LABEL = 150
_STYLE: Any = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("paper", font_scale=1.05),
    "font.sans-serif": ["DejaVu Sans", "Arial", "sans-serif"],  # the first ships with matplotlib
    "grid.color": "0.9",
    "axes.titleweight": "bold",
    "legend.frameon": False,
    "text.parse_math": False,  # a level's name is text
    "pdf.fonttype": 42,  # journals refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "trainlab",  # or its ids are random
}


class InlineFigure(Figure):
    """A notebook shows it without pyplot, whose state is the user's."""

    def _repr_png_(self) -> bytes:
        with _styled():
            return _saved(self, "png", {})


class Canvas:
    def __init__(self, narrow: bool) -> None:
        self.narrow = narrow
        self.figure = InlineFigure(figsize=(4 if narrow else 9, 1), layout="constrained")

    def grow(self, inches: float) -> None:
        self.figure.set_figheight(self.figure.get_figheight() + inches)

    def panels(self, count: int, across: int, height: float, **shared: Any) -> list[Axes]:
        """In rows of `across`, or on a phone one below another."""
        across = 1 if self.narrow else min(across, count)
        down = -(-count // across)
        self.figure.set_figheight(down * height)
        self.figure.set_layout_engine("constrained", h_pad=0.1, wspace=0.04)
        panels = list(self.figure.subplots(down, across, squeeze=False, **shared).flat)
        for spare in panels[count:]:
            spare.remove()
        return panels[:count]

    def fixed_panels(self, count: int) -> list[Axes]:
        """Two abreast, for labels known to be short. Fitting a layout doubles a figure's time."""
        panels = self.panels(count, 2, _FIXED_HEIGHT)
        self.figure.set_layout_engine("none")
        self.grow(0.2)
        width, height = self.figure.get_size_inches()
        across = 1 if self.narrow else min(2, count)
        for place, panel in enumerate(panels):
            down, right = divmod(place, across)
            corner = (
                right / across + 0.65 / width,
                1 - (0.3 + (down + 1) * _FIXED_HEIGHT - 0.65) / height,
            )
            panel.set_position((*corner, 1 / across - 1.4 / width, (_FIXED_HEIGHT - 0.95) / height))
        return panels

    def groups(self, labels: dict[str, Sequence[object]]) -> dict[str, Axes]:
        """Panels on one x axis, each with a title and a labelled row for each of its labels."""
        heights = [self.rows_height(rows) + 0.1 for rows in labels.values()]
        self.figure.set_figheight(0.55 + sum(heights) + 0.28 * len(heights))
        panels = self.figure.subplots(
            len(heights), sharex=True, height_ratios=heights, squeeze=False
        )
        for (title, rows), panel in zip(labels.items(), panels[:, 0], strict=True):
            self.label_rows(panel, rows)
            panel.set_title(title, loc="left", pad=3)
        return dict(zip(labels, panels[:, 0], strict=True))

    def wrapped(self, label: object, width: int | None = None) -> str:
        text = " ".join(re.sub(r"[\x00-\x1f]", " ", str(label)).split())
        if len(text) > _LONGEST_LABEL:  # options, which tell names apart, come last
            text = f"{text[: _LONGEST_LABEL // 3]}…{text[-2 * _LONGEST_LABEL // 3 :]}"
        return textwrap.fill(text, width or (21 if self.narrow else 34))

    def rows_height(self, labels: Iterable[object]) -> float:
        lines = [self.wrapped(label).count("\n") + 1 for label in labels]
        return len(lines) * (0.08 + _LINE * max(lines))

    def label_rows(self, panel: Axes, labels: Sequence[object]) -> None:
        panel.set_yticks(range(len(labels)), [self.wrapped(label) for label in labels])
        panel.set(ylim=(len(labels) - 0.45, -0.55), ylabel="")

    def legend(self, entries: Sequence[tuple[Any, object]]) -> None:
        """Above the panels, where it can cover nothing."""
        labels = [self.wrapped(label, 40) for _, label in entries]
        longest = max(len(line) for label in labels for line in label.split("\n"))
        across = max(1, min(len(labels), (46 if self.narrow else 112) // (longest + 8)))
        lines = max(label.count("\n") + 1 for label in labels)
        self.grow(0.1 + -(-len(labels) // across) * (0.06 + _LINE * lines))
        handles = [handle for handle, _ in entries]
        self.figure.legend(handles, labels, loc="outside upper center", ncols=across)


def logarithmic(panel: Axes, axis: str) -> None:
    """Call it once the data are drawn. matplotlib's own labels would need math text."""
    panel.set(**{f"{axis}scale": "log"})
    ticks = getattr(panel, f"{axis}axis")
    low, high = ticks.get_view_interval()
    if high < 300 * low:
        ticks.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1, 3)))
    ticks.set_major_formatter(FuncFormatter(lambda value, _: short(value, 3)))
    ticks.set_minor_formatter(NullFormatter())


class Images(NamedTuple):
    png: bytes
    svg: bytes
    narrow_svg: bytes


@contextmanager
def _styled() -> Iterator[None]:
    with mpl.rc_context():
        mpl.rcdefaults()  # the user's own matplotlibrc must not change the bytes
        mpl.rcParams.update(_STYLE)
        yield


def drawn(draw: Callable[[Canvas], None]) -> Figure:
    with _styled():
        canvas = Canvas(narrow=False)
        draw(canvas)
        return canvas.figure


def render(draw: Callable[[Canvas], None]) -> Images:
    with _styled():
        wide, narrow = Canvas(narrow=False), Canvas(narrow=True)
        draw(wide)
        draw(narrow)
        png = _with_a_palette(_saved(wide.figure, "png", {"Software": None}))
        wide.figure.set_layout_engine("none")  # it is laid out now
        unsigned = {"Date": None, "Creator": None}
        return Images(png, *(_saved(canvas.figure, "svg", unsigned) for canvas in (wide, narrow)))


def as_pdf(draw: Callable[[Canvas], None]) -> bytes:
    with _styled():
        return _saved(drawn(draw), "pdf", dict.fromkeys(["CreationDate", "Creator", "Producer"]))


def _with_a_palette(png: bytes) -> bytes:
    """At a third of the size. A figure has few colours, and its SVG keeps them exactly."""
    file = io.BytesIO()
    Image.open(io.BytesIO(png)).convert("RGB").quantize().save(file, "png")
    return file.getvalue()


def _saved(figure: Figure, kind: str, metadata: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    if not isinstance(figure.get_layout_engine(), ConstrainedLayoutEngine):
        figure.set_layout_engine(None)  # even with "none", saving would first draw it in vain
    figure.savefig(file, format=kind, dpi=130, metadata=metadata)
    return file.getvalue()
