"""The table of causes in docs/troubleshooting.md, in the order of `explain`'s rules."""

import re

from dra_driver.tools.diagnosis.explain.findings import causes_in
from dra_driver.tools.diagnosis.explain.rules import DOMAIN, POD, WORKLOAD

_HEAD = "| Cause | Meaning |\n"


def with_causes(page: str) -> str:
    """Return the page with its table of causes written afresh."""
    causes = dict.fromkeys(causes_in([*POD, *WORKLOAD, *DOMAIN]))
    rows = "".join(f"| `{it.code}` | {it.meaning} |\n" for it in causes if it.verdict == "stuck")
    [table] = re.findall(rf"{re.escape(_HEAD)}(?:\|.*\n)*", page)
    return page.replace(table, f"{_HEAD}|---|---|\n{rows}")
