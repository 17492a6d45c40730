"""What the report's figures have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len

WIDTH = 9.0
INK, KEPT, DROPPED, ATTACKER = "#22302a", "#d5e5da", "#d55e00", "#8b1a4f"
_COLOURS = (
    *("#6b7280", "#0072b2", "#009e73", "#d55e00", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#7b3294", "#8c510a", "#b2b200", "#111111", "#e41a1c"),
)

RC: dict[Any, Any] = {
    "font.size": 9.5,
    "text.parse_math": False,  # a $ in a user's name stays a $
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "hedgerow",
}


@dataclass(frozen=True)
class Exhibit:
    name: str
    title: str
    caption: str
    figure: Figure


def colour(position: int) -> str:
    return _COLOURS[position % len(_COLOURS)]


def legend(figure: Figure, names: Sequence[str], with_paper: bool = False) -> None:
    handles = [Line2D([], [], color=colour(position), lw=3) for position in range(len(names))]
    labels = [wrapped(name) for name in names]
    if with_paper:
        handles.append(Line2D([], [], ls="", marker="x", color=INK))
        labels.append("the paper")
    if len(labels) > 1:
        columns = 2 if len(labels) == 4 else min(3, len(labels))
        figure.legend(handles, labels, loc="outside upper center", ncols=columns)


def count_rounds(axes: Axes, last: int) -> None:
    axes.set(xlabel="Round", xlim=(0.5, last + 0.5))
    axes.xaxis.set_major_locator(
        MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
    )


def make_room(axes: Axes, turned: Sequence[str]) -> None:
    """Make the figure taller, so that these rotated tick labels do not squeeze the axes."""
    if figure := axes.get_figure(root=True):
        longest = max((cell_len(line) for name in turned for line in name.splitlines()), default=0)
        figure.set_figheight(figure.get_figheight() + 0.07 * longest)


def wrapped(text: str, width: int = 34) -> str:
    return fill(text, width, max_lines=3, placeholder="…", break_on_hyphens=False)


def shortened(name: str, most: int = 32) -> str:
    """Cut out the middle, since long names tend to differ at an end."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
