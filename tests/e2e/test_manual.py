"""The manual's links lead somewhere, its index is whole, and it keeps up with the code."""

import re

import pytest

from harness import BUILD, ROOT, run

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").rglob("*.md"))
ARCHITECTURE = ROOT / "docs/dev/architecture.md"
PRODUCT = ("admission", "base", "config", "ctl", "engine", "server", "systemd")
OTHER_SOURCES = (".ci", "docs", "mk", "packaging", "scripts", "tests")


def files_in(tops):
    paths = (path for top in tops for path in (ROOT / top).rglob("*"))
    return sorted(path for path in paths if path.is_file() and path.suffix != ".pyc")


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
    text = ARCHITECTURE.read_text()
    folders = {path.parent.name for path in files_in(PRODUCT) if path.suffix == ".c"}
    assert [name for name in sorted(folders) if not re.search(f"[`/]{name}/`", text)] == []


def test_the_map_of_threads_has_every_thread():
    start = re.compile(r'\b(?:thread_start\w*|thread_pool_create|turns_start)\([^";]*"([^"]+)"')
    names = {
        name
        for path in files_in(PRODUCT)
        if path.suffix in (".c", ".cpp")
        for name in start.findall(path.read_text())
    }
    section = ARCHITECTURE.read_text().partition("## Threads")[2].partition("\n## ")[0]
    assert "admission" in names
    assert set(re.findall(r"^\|[^|]*\| `([\w-]+)` \|", section, flags=re.MULTILINE)) == names


def test_every_page_that_a_file_names_exists():
    missing = [
        f"{path.relative_to(ROOT)} names {page}"
        for path in [README, ROOT / "Makefile", *files_in(PRODUCT + OTHER_SOURCES)]
        for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", path.read_text(errors="replace"))
        if not (ROOT / page).exists()
    ]
    assert missing == []


@pytest.mark.parametrize(
    ("path", "arguments"),
    [
        ("config/roomd.conf", ["sample"]),
        ("docs/configuration.md", ["manual", ROOT / "docs/configuration.md"]),
    ],
)
def test_what_is_made_from_the_table_of_settings_is_fresh(path, arguments):
    fresh = run([BUILD / "tests/tools/write_settings", *arguments]).stdout
    assert (ROOT / path).read_text() == fresh, "run `make settings`"
