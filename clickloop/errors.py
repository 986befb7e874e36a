"""Errors that a user can act on."""

import re


class ClickloopError(Exception):
    """A fault in input or surroundings. Its message gives the cause, the place and the remedy."""


class BadRecord(ClickloopError, ValueError):
    """One record cannot be used. It goes to the rejects, and the rest carry on."""


def require(holds: bool, message: str) -> None:
    if not holds:
        raise ClickloopError(message)


def without_secrets(text: str) -> str:
    """Cuts the password and the signed query out of any URL in it."""
    text = re.sub(r"(://[^/\s:@]*):[^/\s@]*@", r"\1@", text)
    return re.sub(r"(https?://[^\s?]*)\?\S*=[^\s:]*", r"\1", text)
