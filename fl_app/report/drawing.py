"""From a figure to its files, and to SVG whose text a browser can draw and search."""

import io
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from markupsafe import Markup
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from fl_app.report.style import Exhibit
from fl_app.runs.files import write_atomically

_FONT = "DejaVu Sans"


def save(exhibit: Exhibit, folder: Path) -> Markup:
    """Write the figure as PDF, PNG and SVG, and return the last for the page."""
    for kind in ("pdf", "png", "svg"):
        content = io.BytesIO()
        plain = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
        dpi = 1400 / exhibit.figure.get_figwidth()
        exhibit.figure.savefig(content, format=kind, dpi=dpi, metadata=plain)
        exhibit.figure.set_layout_engine("none")  # laid out once is enough, and it is slow
        write_atomically(folder / f"{exhibit.name}.{kind}", content.getvalue())
    drawing = content.getvalue().decode()
    return Markup(drawing[drawing.index("<svg") :])  # Matplotlib has escaped its text


def fonts_for(names: Iterable[str]) -> list[str]:
    """Matplotlib's own font, and any installed ones that these names need besides."""
    own = FT2Font(font_manager.findfont(_FONT)).get_charmap()
    missing, fonts = {ord(letter) for name in names for letter in name} - own.keys(), [_FONT]
    for path in sorted(font_manager.findSystemFonts()) if missing else ():
        with suppress(RuntimeError, OSError):  # a font that Matplotlib cannot read
            font = FT2Font(path)
            if (
                font.style_name in ("Regular", "Book")
                and font.scalable
                and (found := missing & font.get_charmap().keys())
            ):
                font_manager.fontManager.addfont(path)
                missing, fonts = missing - found, [*fonts, font.family_name]
        if not missing:
            break
    return [*fonts, "sans-serif"]
