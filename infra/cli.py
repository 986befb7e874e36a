"""The `clickloop` command. Each command's code is imported only when it is called."""

import argparse
import atexit
import contextlib
import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from clickloop.errors import ClickloopError, without_secrets
from infra.options import build_parser


class _Handler(logging.Handler):
    """Looks standard error up each time, since a progress bar stands in for it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        line = "warning: " * (record.levelno >= logging.WARNING) + self.format(record)
        with contextlib.suppress(OSError):
            sys.stderr.write(line + "\n")


def main(command: Callable[[argparse.Namespace], None] | None = None) -> NoReturn:
    """`command` stands in for the one that the arguments name."""
    # NumPy's small products gain nothing from more threads, which spin while they wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' text must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(20_000)  # imports and batches make many objects, and few cycles
    atexit.register(gc.freeze)  # or the last collection would go through all of PyTorch
    parser = build_parser()
    arguments = parser.parse_args()
    if getattr(arguments, "clicks", None) and not arguments.files:
        parser.error("--clicks needs impression files too")
    if any(map(vars(arguments).get, ("cut_since", "cut_until", "sample"))) and not arguments.files:
        parser.error("--since, --until and --sample need files")
    if arguments.command == "feed":
        if arguments.topics == bool(arguments.files):
            parser.error("feed takes either files or --topics")
        if arguments.topics:
            arguments.module = "infra.commands.adapter"
    log = logging.getLogger("clickloop")
    log.addHandler(_Handler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        module = importlib.import_module(arguments.module)
        (command or getattr(module, arguments.command))(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ClickloopError, OSError) as error:
        sys.exit(without_secrets(f"clickloop: {error}"))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        from confluent_kafka import KafkaException

        if isinstance(error, KafkaException):
            sys.exit(f"clickloop: Kafka failed: {error.args[0].str()}")
        raise
    sys.exit(0)
