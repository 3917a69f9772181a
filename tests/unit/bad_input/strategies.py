"""Damage to a sound sample, which gets further into a parser than noise does."""

import copy
import json

from hypothesis import strategies as st

WORDS = [
    *("", "0", "-1", "1e999", "9" * 5000, "\u0663", "\u00b2", "true", "1s", "dra"),
    *("/", "/dev/*", "../x", "a\nb", "\0", "\ud800"),
]
SCALARS = st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.sampled_from(WORDS)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.sampled_from(WORDS), SCALARS)

_PIECES = [
    b"",
    b"9" * 5000,
    b"\xff",
    "\u0663".encode(),
    b"\r\n",
    *(bytes([c]) for c in b'\0\n\t 09-,:/"\\[}'),
]


def _places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from _places(value[key])


@st.composite
def damaged_document(draw, sample):
    """The sample with a value or two replaced or removed, at any depth."""
    document = copy.deepcopy(sample)
    for _ in range(draw(st.integers(1, 2))):
        if places := list(_places(document)):
            parent, key = places[draw(st.sampled_from(range(len(places))))]
            if draw(st.integers(0, 4)) == 4:
                del parent[key]
            else:
                parent[key] = draw(VALUES)
    return document


@st.composite
def damaged_text(draw, sample):
    """The sample's bytes, with a few stretches replaced."""
    data = sample.encode()
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.sampled_from(range(len(data) + 1)))
        end = start + draw(st.sampled_from([0, 1, 4, len(data)]))
        data = data[:start] + draw(st.sampled_from(_PIECES)) + data[end:]
    return data


def damaged(sample):
    """As a file's bytes. JSON is YAML too."""
    as_bytes = damaged_document(sample).map(lambda document: json.dumps(document).encode())
    return as_bytes | damaged_text(json.dumps(sample))
