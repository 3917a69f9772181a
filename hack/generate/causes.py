"""The table of causes in docs/troubleshooting.md, from `explain`'s rules and the kinds."""

import re

from dra_driver.kinds.registry import KINDS, load_kind
from dra_driver.tools.diagnosis.explain.findings import causes_in
from dra_driver.tools.diagnosis.explain.rules import DOMAIN, POD, WORKLOAD

_HEAD = "| Cause | Meaning |\n"


def with_causes(page: str) -> str:
    """Return the page with its table of causes written afresh."""
    causes = causes_in([*POD, *WORKLOAD, *DOMAIN])
    meanings = {cause.code: cause.meaning for cause in causes if cause.verdict == "stuck"}
    for key in KINDS:
        meanings |= load_kind(key).diagnostics.causes
    rows = "".join(f"| `{code}` | {meaning} |\n" for code, meaning in meanings.items())
    [table] = re.findall(rf"{re.escape(_HEAD)}(?:\|.*\n)*", page)
    return page.replace(table, f"{_HEAD}|---|---|\n{rows}")
