"""The one kind of error that users are meant to read."""


class VolpartsError(Exception):
    """Bad input or a missing resource. The message names the cause and needs no traceback."""
