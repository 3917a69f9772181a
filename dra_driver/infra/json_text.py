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
_ESCAPE = re.compile(
    rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<lone_surrogate>\\ud[89a-f]..)", re.IGNORECASE
)


def parse_json(data: bytes, parse: Parser = json.loads) -> object:
    """Parse JSON, or raise ValueError.

    If it is nested too deeply for Python, the deep parts are replaced with a placeholder string.
    Half of a surrogate pair, which Go accepts and msgspec does not, is replaced as Go replaces it.
    """
    try:
        return parse(data)
    except RecursionError:
        return parse(_replace_lone_surrogates(_truncate_nesting(data)))
    except ValueError:
        if (mended := _replace_lone_surrogates(data)) == data:
            raise
        return parse_json(mended, parse)


def compact_json(value: object) -> bytes:
    """Return the value's shortest text, to which the API server's limits on size apply."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")


def _replace_lone_surrogates(data: bytes) -> bytes:
    mended = bytearray(data)
    for escape in _ESCAPE.finditer(data):
        if escape.lastgroup:
            mended[escape.start() : escape.end()] = rb"\ufffd"
    return bytes(mended)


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
