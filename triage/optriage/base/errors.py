"""Errors that a user can act on. The command line prints each as one line."""


class InputError(Exception):
    """Wrong usage or unreadable input."""

    exit_status = 2


class CannotFuzz(Exception):
    """The input is fine, but no device or worker is available."""

    exit_status = 3


class Unchecked(CannotFuzz):
    """A fault could not be looked for, so it has neither passed nor failed."""
