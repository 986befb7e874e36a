"""Files, folders, globs and URLs, to the log files that they name."""

import contextlib
import glob
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import fsspec

from clickloop.errors import ClickloopError

_NOT_LOGS = re.compile(r"^readme|^licen[cs]e|\.(toml|md|html|pdf|crc|md5|py|sh|ya?ml)$", re.I)
_CLICKS = re.compile(r"(?<![a-z])(clicks?|clk)(?![a-z])", re.I)


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Each store and each codec has exceptions of its own, with no common base."""
    try:
        yield
    except ClickloopError:
        raise
    except FileNotFoundError:
        raise ClickloopError(f"{path}: no such file") from None
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "that encoding's")
        raise ClickloopError(
            f"{path} is not {encoding} text ({error}): set source.encoding"
        ) from None
    except Exception as error:
        raise ClickloopError(f"cannot read {path}: {' '.join(str(error).split())}") from None


def find_logs(
    impressions: Sequence[str], clicks: Sequence[str]
) -> tuple[dict[str, int], dict[str, int]]:
    """The sizes of the impression files and of the click files, by their paths.

    With no `clicks`, those that are named for clicks are told from those that are not.
    """
    page_files, click_files = _expand(impressions), _expand(clicks)
    if not clicks and len(page_files) > 1:
        shared = posixpath.commonpath(list(page_files))
        named = {
            url: file
            for url, file in page_files.items()
            if _CLICKS.search(posixpath.normpath(url).removeprefix(shared))
        }
        click_files = named if len(named) < len(page_files) else {}
    if others := {key: file for key, file in page_files.items() if key not in click_files}:
        page_files = others
    return dict(page_files.values()), dict(click_files.values())


def _expand(paths: Sequence[str]) -> dict[str, tuple[str, int]]:
    """By their full URLs, so that a file named twice is read once."""
    files: dict[str, tuple[str, int]] = {}
    for path in paths:
        with reading(path):
            store, inner = fsspec.url_to_fs(path)
            found = _files(store, inner)
        if not found:
            raise ClickloopError(f"{path}: no log file is there")
        for name in sorted(found, key=_numbers_in_order):
            url = store.unstrip_protocol(name)
            local = name if PurePosixPath(path).is_absolute() else os.path.relpath(name)
            shown = path if name == inner else url if "://" in path else local
            files.setdefault(url, (shown, found[name]))
    return files


def _files(store: Any, path: str) -> dict[str, int]:
    if glob.has_magic(path) and not store.exists(path):
        matches = [match for match in store.glob(path) if is_log(PurePosixPath(match).name)]
        return {name: size for match in matches for name, size in _files(store, match).items()}
    if not store.isdir(path):
        return {path: store.size(path) or 0}
    return {
        name: info["size"]
        for name, info in store.find(path, detail=True).items()
        if info["size"] and all(map(is_log, name.removeprefix(path).split("/")))
    }


def is_log(name: str) -> bool:
    """Spark, editors and people leave other things beside their logs."""
    return not (name.startswith((".", "_", "~$")) or _NOT_LOGS.search(name))


def _numbers_in_order(name: str) -> str:
    """Puts day_2 before day_10, which matters to logs that have no times."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
