"""The one kind of error that users are meant to read."""

OVERCROWDED = "holds too many things, or too small ones, for all to be found: cut it into pieces"


class VolpartsError(Exception):
    """Bad input or a missing resource. The message names the cause and needs no traceback."""
