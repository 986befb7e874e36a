"""What every part of clickloop shares, and the producer that ad servers use."""

from typing import TYPE_CHECKING, Any

from clickloop.errors import ClickloopError

if TYPE_CHECKING:
    from clickloop.producer import Producer

__all__ = ["ClickloopError", "Producer"]


def __getattr__(name: str) -> Any:
    # Imported on demand, so that model code runs where no Kafka client is installed.
    if name == "Producer":
        from clickloop.producer import Producer

        return Producer
    raise AttributeError(f"module 'clickloop' has no attribute {name!r}")
