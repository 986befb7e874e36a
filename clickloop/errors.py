"""Errors that a user can act on."""


class ClickloopError(Exception):
    """A fault in input or surroundings. Its message gives the cause, the place and the remedy."""


class BadRecord(ClickloopError, ValueError):
    """One record cannot be used. It goes to the rejects, and the rest carry on."""


def require(holds: bool, message: str) -> None:
    if not holds:
        raise ClickloopError(message)
