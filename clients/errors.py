"""The error for bad data. It has its own module, so that catching it imports nothing heavy."""


class DataError(ValueError):
    """The data cannot be read, or cannot be split as asked."""
