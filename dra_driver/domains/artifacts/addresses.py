"""Addresses in a normal form, so that they are compared by their parts and never as text."""

import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from yarl import URL

_MAX_ENCODINGS = 3


@dataclass(frozen=True)
class Address:
    """What is requested is this form, which is also the one that was checked."""

    url: URL  # without its query
    query: str = ""  # exactly as it was written, since it may carry a signature

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Raises ValueError with the rule that the text broke."""
        if not re.fullmatch(r"[^\s\\\x00-\x1f\x7f]+", text):
            raise ValueError("should be a URL without spaces, backslashes or control characters")
        try:
            url, query = URL(text), urlsplit(text).query
        except ValueError:
            raise ValueError("should be a URL, such as https://images.example.com/ci/") from None
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("should start with https:// or http://, and a host")
        if "@" in urlsplit(text).netloc:
            raise ValueError("should have no user name or password: a source has a headersFile")
        if _may_climb(url.raw_path) or not query.isascii():
            raise ValueError("should have no hidden '..' in its path, and only ASCII in its query")
        return cls(url.with_query(None).with_fragment(None), query)

    def __str__(self) -> str:
        """For messages. It leaves out the query, which may be a secret."""
        return str(self.url)

    @property
    def requested(self) -> str:
        return f"{self.url}?{self.query}" if self.query else str(self.url)

    @property
    def segments(self) -> list[str]:
        return self.url.raw_path.removesuffix("/").split("/")

    def is_below(self, prefix: "Address") -> bool:
        ours, theirs = self.url, prefix.url
        same_server = (ours.scheme, ours.host, ours.port) == (
            theirs.scheme,
            theirs.host,
            theirs.port,
        )
        return same_server and self.segments[: len(prefix.segments)] == prefix.segments


def _may_climb(path: str) -> bool:
    """Plain `..` segments are resolved by now. Some servers also resolve `..%2f` or `..;`."""
    for _ in range(_MAX_ENCODINGS):
        path = unquote(path)
    return ".." in re.split(r"[/\\;]", path)
