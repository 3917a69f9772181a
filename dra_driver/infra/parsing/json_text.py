"""Parses JSON from the API server, however deeply it is nested.

The API server accepts 10,000 levels in a claim's opaque parameters, and Python can parse about
1,000. If that failed the whole response, one tenant's claim could stop every list and watch that
includes it.
"""

import json
import re
from collections.abc import Callable

Parser = Callable[[bytes], object]  # It raises ValueError for bytes that it can't parse.

_MAX_DEPTH = 100
_PLACEHOLDER = b'"(nested too deeply)"'
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(?P<opens>[\[{])|(?P<closes>[\]}])', re.DOTALL)


def parse_json(data: bytes, parse: Parser = json.loads) -> object:
    """Parse JSON, or raise ValueError.

    If it is nested too deeply for Python, the deep parts are replaced with a placeholder string.
    """
    try:
        return parse(data)
    except RecursionError:
        return parse(_truncate_nesting(data))


def _truncate_nesting(data: bytes) -> bytes:
    kept, depth, start = bytearray(), 0, 0
    for token in _TOKEN.finditer(data):
        if token.lastgroup == "opens":
            depth += 1
            if depth == _MAX_DEPTH + 1:
                kept += data[start : token.start()] + _PLACEHOLDER
        elif token.lastgroup == "closes":
            if depth == _MAX_DEPTH + 1:
                start = token.end()
            depth -= 1
    if depth:
        raise ValueError("the brackets don't match")
    return bytes(kept + data[start:])
