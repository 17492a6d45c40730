"""Where Hedgerow prints."""

from typing import Any

from rich.console import Console


def terminal(**options: Any) -> Console:
    """Prints names and paths as they are, with no markup read into them."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, **options)
