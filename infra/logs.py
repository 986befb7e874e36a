"""Reads the log files that a command names, and says what became of their rows."""

import logging
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

from clickloop.config import Config
from clickloop.errors import ClickloopError
from clickloop.events import CLICKS
from clickloop.records import Reject
from infra.output import printable
from infra.progress import progress
from infra.rejects import RejectFile
from infra.times import time_span
from stream.files.cut import Cut
from stream.files.file_join import FileJoin
from stream.files.logs import Logs, SortedLogs
from stream.files.placeholders import placeholders

_USES = {"train": "training", "feed": "sending"}

_log = logging.getLogger("clickloop")


def read_logs(
    config: Config, arguments: Namespace, reject: Callable[[Reject], None], hashed: bool = False
) -> SortedLogs:
    """Cuts the logs as the arguments ask, and shows progress as they are read and then used."""
    given = vars(arguments)
    span = time_span(given.get("cut_since"), given.get("cut_until"), "--since")
    kept = Cut(*span, given.get("sample") or 1.0)
    wanted = Logs(arguments.files, arguments.clicks, kept, hashed=hashed)
    labels = {"read": "reading", "use": _USES.get(given.get("command", ""), "joining")}
    hidden = given.get("command") == "join" and sys.stdout.isatty()
    logs = SortedLogs(
        config, wanted, reject, lambda phase, total: progress(labels[phase], total, hidden)
    )
    if logs.click_files and not arguments.clicks:
        _log.info("by their names, these hold clicks: %s", _few(list(logs.click_files)))
    if not logs.pages:
        cut = " within --since, --until and --sample" * bool(logs.left_out)
        raise ClickloopError(f"no usable page is in {_few(arguments.files)}{cut}")
    _log.info("read %s rows", f"{logs.rows:,}")
    for user_id in placeholders(logs.users):
        _log.warning(
            "user %r has %.0f%% of the pages: if it stands for many, list it in source.anonymous",
            *(user_id, 100 * logs.users[user_id] / logs.users.total()),
        )
    return logs


def _few(paths: Sequence[str]) -> str:
    return printable(", ".join(paths[:3])) + f" and {len(paths) - 3:,} more" * (len(paths) > 3)


def require_clicks(logs: SortedLogs) -> None:
    if not logs.counts[CLICKS]:
        raise ClickloopError(
            "the logs hold no click to learn from: add --clicks FILE, "
            "or name the label's column in source.clicked"
        )


def reject_file(config: Config) -> RejectFile:
    return RejectFile(config.home / "rejects.jsonl")


def row_counts(logs: SortedLogs, repeated: int, rejected: int) -> dict[str, int]:
    """What became of the rows, given what the next step has dropped. They add up to all."""
    unused = {
        "rejected": logs.rejected + rejected,
        "repeated": logs.repeated_rows + repeated,
        "left out": logs.left_out,
        "excluded": logs.excluded,
    }
    return {"used": logs.rows - sum(unused.values())} | unused


def log_rows(rows: dict[str, int]) -> None:
    parts = [f"{n:,} {fate}" for fate, n in rows.items() if n or fate in ("used", "rejected")]
    _log.info("of %s rows: %s", f"{sum(rows.values()):,}", ", ".join(parts))


def log_join(logs: SortedLogs, joiner: FileJoin) -> None:
    counts = joiner.counts
    parts = [f"{counts[name]:,} {name}" for name in ("pages", "examples", "clicks")]
    _log.info("joined %s", ", ".join(parts))
    if joiner.finished:
        repeats = counts["repeated_pages"] + counts["repeated_clicks"]
        log_rows(row_counts(logs, repeats, counts["rejected"]))
    if not counts["pages"]:
        raise ClickloopError("every page was rejected or excluded")
