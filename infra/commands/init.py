"""`init`: writes the settings for some log files, and says what it took each column for."""

import os
import shlex
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from clickloop.config_file import FILE_VARIABLE, load_config
from clickloop.errors import ClickloopError, require
from infra.output import print_json, printable, show, table
from infra.rejects import RejectTally
from stream.files.file_join import FileJoin
from stream.files.logs import Logs, SortedLogs
from stream.guess import guess
from stream.guess.draft import Draft, Use

_TRIED_ROWS = 2000  # of each file


def init(arguments: Namespace) -> None:
    path = Path(os.environ.get(FILE_VARIABLE) or "clickloop.toml")
    require(
        arguments.force or not (path.exists() and path.read_bytes().strip()),
        f"{path} is there already: move it away, or add --force to replace it",
    )
    logs = Logs(arguments.files, arguments.clicks)
    draft = guess(logs)
    path.write_text(draft.toml(), encoding="utf-8")
    trial = _try(logs, draft, path)
    uses = draft.uses + [
        use._replace(taken_as=f"left out: {use.taken_as}") for use in draft.left_out
    ]
    if arguments.json:
        columns, doubts = ([each._asdict() for each in found] for found in (uses, draft.doubts))
        print_json({"config": str(path), "columns": columns, "doubts": doubts, "trial": trial})
        return
    given = shlex.join([*logs.impressions, *(f"--clicks={file}" for file in logs.clicks)])
    lines = [f"Wrote {path}: {', '.join(draft.summary)}.", *trial]
    lines += [f"Check {doubt}" for doubt in draft.doubts]
    lines += [f"Next: clickloop train {given if len(given) < 200 else 'LOGS'}"]
    show(table([name.replace("_", " ") for name in Use._fields], uses), "", *map(printable, lines))


def _try(logs: Logs, draft: Draft, path: Path) -> list[str]:
    """Reads the first rows as the other commands will, and says how that went."""
    rejects = RejectTally()
    first = replace(logs, impressions=draft.files[:8], clicks=(), head=_TRIED_ROWS)
    try:
        config = load_config({FILE_VARIABLE: str(path)})
        read = SortedLogs(config, first, rejects)
        pages = sum(1 for _ in FileJoin(config, rejects).run(read))
    except ClickloopError as error:
        return [f"These settings cannot read the logs yet: {error}"]
    lines = [f"Tried them on {read.rows:,} rows: {pages:,} pages, {rejects.count:,} rejected."]
    return lines + [f"  {cause}" for cause in rejects.causes()[:3]]
