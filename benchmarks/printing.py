"""Results as Markdown tables, ready for docs/results.md."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    print("", *lines, sep="\n", flush=True)
