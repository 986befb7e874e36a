"""Finds user ids that stand for many anonymous people."""

import re
from collections import Counter

_SUSPECT = re.compile(r"[-0]+|-1|9{4,}|guest|default|anon\w*|unk\w*|n/?a|nil|opt.?out", re.I)
_MOST = 4


def placeholders(pages: Counter[str]) -> list[str]:
    """From each user's number of pages: the top few, if they stand far above all the others."""
    top, total = pages.most_common(_MOST + 1), pages.total()
    found: list[str] = []
    for rank, (user_id, count) in enumerate(top[:-1]):
        following = top[rank + 1][1]
        crowd = len(pages) - rank > 10  # among a few users, one may well be that busy
        if crowd and count >= max(20, 0.01 * total, 8 * following):
            found = [user for user, _ in top[: rank + 1]]
        elif _SUSPECT.fullmatch(user_id) and count >= max(5, 2 * top[-1][1]):
            found.append(user_id)
    return found
