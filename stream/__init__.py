"""Logs in, examples out. `faust -A stream worker` runs the join on Kafka."""

from typing import Any


def __getattr__(name: str) -> Any:
    # Imported on demand: the commands that read files need neither Faust nor its start-up time.
    if name in ("app", "follow_examples"):
        from stream import worker_app

        return getattr(worker_app, name)
    raise AttributeError(f"module 'stream' has no attribute {name!r}")
