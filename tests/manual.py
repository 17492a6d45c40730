"""The examples in the how-to pages."""

import re

from tests.support import ROOT

PAGES = [
    *("own-data.md", "own-model.md", "own-strategy.md", "quantum.md"),
    *("own-client.md", "flower-app.md", "plain-flower.md"),
]


def blocks(text=None):
    text = text or "\n".join((ROOT / "docs" / page).read_text() for page in PAGES)
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def write_examples(folder, text=None):
    """Each block that opens with a file's name."""
    for language, block in blocks(text):
        if language != "sh" and (named := re.match(r"# (\S+\.\w+)\n", block)):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(block)
    return folder
