"""The manual's links lead somewhere, and its index is whole."""

import re

import pytest

from harness import ROOT

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """(file, anchor) of each relative link and image."""
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_links_every_page():
    assert PAGES
    assert set(PAGES) - {path for path, _ in links(README)} == set()


def test_the_architecture_page_names_every_folder_of_the_product():
    text = (ROOT / "docs/architecture.md").read_text()
    tops = ("admission", "base", "config", "ctl", "engine", "server", "systemd")
    folders = {path.parent.name for top in tops for path in (ROOT / top).rglob("*.c")}
    assert [name for name in sorted(folders) if not re.search(f"[`/]{name}/`", text)] == []
