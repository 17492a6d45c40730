"""Apart from the rest, so that catching it costs no import."""


class DataError(ValueError):
    """The data cannot be read, or cannot be split as asked."""
