"""Includes follow the table in docs/architecture.md."""

import re

import pytest

from harness import ROOT

MAY_INCLUDE = {
    "server": ("admission/", "engine/engine.h", "config/", "systemd/", "base/"),
    "admission": ("engine/engine.h", "config/", "base/"),
    "engine": ("base/",),
    "config": ("base/",),
    "systemd": ("base/",),
    "base": (),
}
RUNTIME_HEADER = re.compile(r"#include <(llama|ggml|gguf|hip/|hsa/)|#include \"engine/worker/")


def sources(folder):
    return [path for path in (ROOT / folder).rglob("*") if path.suffix in (".c", ".h", ".cpp")]


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_a_folder_includes_only_what_it_may(folder):
    allowed = (f"{folder}/", *MAY_INCLUDE[folder])
    strays = [
        f"{path.relative_to(ROOT)}: {header}"
        for path in sources(folder)
        for header in re.findall(r'#include "(.*)"', path.read_text())
        if not header.startswith(allowed)
    ]
    assert strays == []


def test_only_the_worker_touches_the_runtimes():
    others = {path for folder in MAY_INCLUDE for path in sources(folder)}
    others -= set(sources("engine/worker"))
    assert [path for path in others if RUNTIME_HEADER.search(path.read_text())] == []
