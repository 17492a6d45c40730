"""The error for bad data. It has its own module, so that catching it imports nothing heavy."""

from collections.abc import Sequence


class DataError(ValueError):
    """The data cannot be read, or cannot be split as asked."""

    def __init__(self, message: str, *, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = columns
        """Those at fault. The message may quote cells, so a site tells its server only these."""
