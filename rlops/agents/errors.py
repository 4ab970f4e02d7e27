"""The error that training and loading raise for anything the user can mend."""


class RunError(Exception):
    """A run cannot start, go on or be loaded. The message is one line and says what to change."""
