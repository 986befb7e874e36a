"""Whether a feature is a category, a number, a set or a text."""

import re
import statistics
from collections.abc import Sequence

from clickloop.config import FeatureKind
from stream.files.cells import parse_list
from stream.guess import names
from stream.guess.column import Column
from stream.guess.numbers import numbers_of


def set_separator(column: Column) -> str | None:
    """Of a column whose cells are sets: their members come again, in other company."""
    if column.is_list or names.AGENT.search(column.words):
        return None
    named = names.SET.search(column.words)
    for separator in "|;,":
        cells = [text for text in column.counts if separator in text][:2000]
        items = [item or "" for text in cells for item in parse_list(text, separator)]
        if not cells or (
            not named and (numbers_of(column) or len(cells) < 0.2 * len(column.counts))
        ):
            continue
        short = statistics.mean(item.count(" ") for item in items or [""]) < 1
        if named or (short and len(set(items)) < len(items) / 2):
            return separator
    return None


def guess_kind(column: Column, separator: str | None, others: Sequence[Column]) -> FeatureKind:
    words, texts = column.words, [value for value in column.some if isinstance(value, str)]
    bracketed = texts and all(text[:1] + text[-1:] in ("[]", "{}") for text in texts)
    spaced = any(" " in text for text in texts)
    if column.is_list or bracketed or (separator and set_separator(column) == separator):
        return "set"
    if separator == " " and spaced and names.SET.search(words):
        return "set"
    if numbers := numbers_of(column):
        return _kind_of_numbers(column, numbers, others)
    wordy = len(texts) >= 20 and statistics.mean(text.count(" ") for text in texts) >= 2
    named = names.TEXT.search(words) and not names.CATEGORY.search(words)
    short = max(map(len, column.counts), default=0) < 2500
    return "text" if (named or wordy) and short and not names.AGENT.search(words) else "category"


def _kind_of_numbers(column: Column, numbers: list[float], others: Sequence[Column]) -> FeatureKind:
    """A number is known only by its power of two, which would lose most of a code."""
    if names.is_id(column.name) or column.share(re.compile(r"0\d+").fullmatch):
        return "category"
    if names.NUMBER.search(column.words):
        return "number"
    if names.CATEGORY.search(column.words):
        return "category"
    if not all(number.is_integer() for number in numbers):
        return "number"
    # Where categories are spelled out, integers with a long tail are counts.
    cells = sorted(int(text) for text in column.texts if text and re.fullmatch(r"-?\d{1,9}", text))
    tailed = len(numbers) > 30 and cells and cells[-1] > 10 * max(1, cells[len(cells) // 2])
    spelled = sum(other.share(str.isdecimal) < 0.5 and other.could_be_id for other in others)
    return "number" if tailed and spelled > len(others) / 3 else "category"
