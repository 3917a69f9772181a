"""The manual, where it can be held to the code."""

import re

import pytest

from tests.support.fixtures import REPOSITORY

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^-\w ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_architecture_page_lists_the_packages_that_there_are():
    table = (REPOSITORY / "docs/dev/architecture.md").read_text().split("| In `dra_driver/`")[1]
    rows = table.split("\n\n")[0].splitlines()[2:]
    listed = {name for row in rows for name in re.findall(r"`([\w.]+)/?`", row.split("|")[1])}

    assert listed == {path.name for path in (REPOSITORY / "dra_driver").glob("[!_]*")}
