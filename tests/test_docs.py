import re
from pathlib import Path

import pytest

from controlplane.api_reference import api_reference
from controlplane.reference import reference
from dataplane.limits.table import with_table
from reconcilers import api

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_reference_is_current():
    assert (ROOT / "docs" / "reference.md").read_text() == reference(), "run `make docs`"


def test_table_of_limits_is_current():
    page = (ROOT / "docs" / "limits.md").read_text()
    assert page == with_table(page), "run `make docs`"


def test_python_api_page_is_current_and_has_every_public_name():
    page = (ROOT / "docs" / "python-api.md").read_text()
    assert page == api_reference(), "run `make docs`"
    assert sorted(re.findall(r"^## `(\w+)`", page, re.MULTILINE)) == sorted(api.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[3:] if f"(docs/{page.name})" not in readme] == []
