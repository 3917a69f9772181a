"""JSON that others wrote, however deep.

The API server takes 10,000 levels in a claim's opaque parameters, and Python reads about 1,000. If
that spoilt the whole answer, one tenant's claim could stop every list and watch that includes it.
"""

import json
import re

_LEVELS_KEPT = 100
_STAND_IN = b'"(nested too deeply)"'
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(?P<opens>[\[{])|(?P<closes>[\]}])', re.DOTALL)


def parse_json(data: bytes) -> object:
    """Raises ValueError. Where Python can't follow the nesting, a text stands for the deep part."""
    try:
        return json.loads(data)
    except RecursionError:
        return json.loads(_pruned(data).decode())


def _pruned(data: bytes) -> bytes:
    kept, depth, start = bytearray(), 0, 0
    for token in _TOKEN.finditer(data):
        if token.lastgroup == "opens":
            depth += 1
            if depth == _LEVELS_KEPT + 1:
                kept += data[start : token.start()] + _STAND_IN
        elif token.lastgroup == "closes":
            if depth == _LEVELS_KEPT + 1:
                start = token.end()
            depth -= 1
    if depth:
        raise ValueError("the brackets don't match")
    return bytes(kept + data[start:])
