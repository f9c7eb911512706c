"""Which folder may include which, and that a name has one meaning in the whole product."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path, PurePath

import pytest

from harness import BUILD, ROOT, run, wait_until


def worker(*names):
    return ("engine/protocol", *(f"engine/worker/{name}" for name in names))


DIALECT = ("server/inference", "server/http")
CATALOG = "admission/catalog/catalog.h"
ENGINE = "engine/engine.h"

# Besides itself and base/, a folder may include these folders and single headers.
MAY_INCLUDE = {
    "base": (),
    "config": (),
    "systemd": (),
    "engine": ("engine/builtin", "engine/external", "engine/interface", "engine/process"),
    "engine/grammar": (),
    "engine/protocol": (),
    "engine/interface": ("engine/protocol",),
    "engine/process": ("engine/interface", "engine/protocol"),
    "engine/builtin": (
        "engine/builtin/peers",
        "engine/process",
        "engine/interface",
        "engine/protocol",
    ),
    "engine/builtin/peers": ("engine/process", "engine/interface"),
    "engine/external": ("engine/process", "engine/interface", "engine/protocol"),
    "engine/worker": (
        *worker("plan", "generate", "embed", "draft", "jobs", "sample", "llama", "rocm", "process"),
        "engine/worker/check",
        "engine/worker/kv",
        "engine/worker/media",
        "engine/process",
    ),
    "engine/worker/media": worker("text", "llama"),
    "engine/worker/plan": worker("media", "draft", "jobs", "sample", "text", "llama"),
    "engine/worker/generate": worker("media", "draft", "jobs", "kv", "sample", "text", "llama"),
    "engine/worker/embed": worker("jobs", "text", "llama"),
    "engine/worker/draft": worker("jobs", "kv", "sample", "text", "llama"),
    "engine/worker/jobs": (*worker("media", "sample", "text", "llama"), "engine/grammar"),
    "engine/worker/kv": worker("text", "llama"),
    "engine/worker/sample": (*worker("text", "llama"), "engine/grammar"),
    "engine/worker/text": worker("llama"),
    "engine/worker/check": worker("llama"),
    "engine/worker/rocm": worker("llama"),
    "engine/worker/llama": (*worker("process"), "engine/process"),
    "engine/worker/process": (*worker(), "engine/process"),
    "admission": (
        "admission/report",
        "admission/store",
        "admission/core",
        "admission/catalog",
        "admission/budget",
        "admission/counters",
        ENGINE,
    ),
    "admission/store": ("admission/report", "admission/core"),
    "admission/report": ("admission/core", "admission/budget"),
    "admission/core": ("admission/catalog", "admission/budget"),
    "admission/catalog": ("config", ENGINE, "engine/protocol/options.def"),
    "admission/budget": ("admission/counters",),
    "admission/counters": (ENGINE,),
    "server": ("server/api", *DIALECT, "admission/admission.h", "config", "systemd"),
    "server/api": (
        "server/api/anthropic",
        "server/api/llama",
        "server/api/manage",
        "server/api/ollama",
        "server/api/openai",
        "server/api/responses",
        "server/page",
        "server/proxy",
        *DIALECT,
    ),
    "server/api/anthropic": DIALECT,
    "server/api/llama": ("server/api/manage", "server/api/openai", *DIALECT),
    "server/api/manage": (*DIALECT, "server/records", "admission/catalog/file_names.h"),
    "server/api/ollama": ("server/api/manage", "server/api/openai", *DIALECT),
    "server/api/openai": DIALECT,
    "server/api/responses": ("server/api/openai", *DIALECT),
    "server/page": ("server/http",),
    "server/proxy": (*DIALECT, "server/records", CATALOG, ENGINE),
    "server/inference": (
        "server/http",
        "server/records",
        "engine/grammar/program.h",
        "server/chat/reply",
        "server/chat/schema",
        "server/chat/syntax/syntax.h",
        "server/chat/template",
        "admission/admission.h",
        CATALOG,
        ENGINE,
    ),
    "server/http": ("server/records", "config", "systemd"),
    "server/records": (),
    "server/chat/reply": ("server/chat/schema", "server/chat/syntax", "server/chat/template"),
    "server/chat/template": (
        "server/chat/jinja",
        "server/chat/learn/learn.h",
        "server/chat/syntax",
    ),
    "server/chat/learn": ("server/chat/syntax",),
    "server/chat/syntax": ("server/chat/schema",),
    "server/chat/schema": (),
    "server/chat/jinja": (),
    "ctl": ("ctl/cli",),
    "ctl/cli": (),
    "ctl/query": ("ctl/cli",),
    "ctl/chat": ("ctl/cli", "ctl/query/query.h"),
    "ctl/remove": ("ctl/cli", "ctl/query/query.h", "admission/catalog/file_names.h"),
    "ctl/import": ("ctl/cli", "config", "admission/catalog/file_names.h"),
    "ctl/doctor": (
        "ctl/cli",
        "config",
        "admission/catalog/scan.h",
        "admission/counters/advice.h",
        "admission/counters/amdgpu.h",
    ),
    "ctl/pull": (
        "ctl/cli",
        "config",
        "admission/catalog/file_names.h",
        "admission/catalog/ollama_manifest.h",
        "admission/catalog/scan.h",
    ),
    "ctl/run": (
        "ctl/cli",
        "admission/core/request.h",
        "admission/counters/kernel_file.h",
        "admission/counters/process_tree.h",
    ),
}
RUNTIME_HEADER = re.compile(r"#include <(llama|ggml|gguf|mtmd|hip/|hsa/)")
SOURCES = sorted(
    path.relative_to(ROOT)
    for top in {PurePath(folder).parts[0] for folder in MAY_INCLUDE}
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".c", ".h", ".cpp", ".def")
)


def text_of(source):
    return (ROOT / source).read_text()


def folder_of(name):
    return str(PurePath(name).parent) if name.endswith((".h", ".def")) else name


def defined_twice(definitions):
    places = defaultdict(set)
    for name, source in definitions:
        places[name].add(str(source))
    assert places
    return {name: sorted(sources) for name, sources in places.items() if len(sources) > 1}


def test_the_table_has_every_folder_and_no_other():
    assert {str(source.parent) for source in SOURCES} == set(MAY_INCLUDE)


def test_the_table_has_no_cycle_and_no_folder_includes_its_parent():
    graph = {folder: set(map(folder_of, names)) for folder, names in MAY_INCLUDE.items()}
    graphlib.TopologicalSorter(graph).prepare()
    upwards = [
        (folder, other)
        for folder, others in graph.items()
        for other in others
        if PurePath(other) in PurePath(folder).parents
    ]
    assert upwards == []


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_a_folder_includes_only_what_it_may(folder):
    allowed = {folder, "base", *MAY_INCLUDE[folder]}
    strays = [
        f"{source}: {header}"
        for source in SOURCES
        if str(source.parent) == folder
        for header in re.findall(r'#include "(.*)"', text_of(source))
        if not allowed & {header, folder_of(header)}
    ]
    assert strays == []


def test_only_the_worker_touches_the_runtimes():
    others = [source for source in SOURCES if not source.is_relative_to("engine/worker")]
    assert [source for source in others if RUNTIME_HEADER.search(text_of(source))] == []


def test_no_struct_tag_is_defined_twice():
    tag = re.compile(r"\b(?:struct|union|enum) (\w+) \{")
    tags = [(name, source) for source in SOURCES for name in tag.findall(text_of(source))]
    assert defined_twice(tags) == {}


def test_no_global_symbol_is_defined_twice():
    """The linker does not say: it takes the first that it finds in an archive."""
    objects = [BUILD / "obj" / s.with_suffix(".o") for s in SOURCES if s.suffix in (".c", ".cpp")]
    objects = [path for path in objects if path.exists()]  # media has a stand-in, or is left out
    listing = run(["nm", "--print-file-name", "--extern-only", "--defined-only", *objects]).stdout
    symbols = re.findall(r"^(.*):\w+ [BDRT] (?!main$)(\w+)$", listing, flags=re.MULTILINE)
    assert defined_twice((name, path) for path, name in symbols) == {}


def test_every_thread_is_started_with_a_name():
    callers = [str(source) for source in SOURCES if "pthread_create" in text_of(source)]
    assert callers == ["base/thread.c"]


def test_the_threads_show_their_names(roomd, tiny_model):
    server = roomd(tiny_model)
    server.post("/models/tiny/load").expect(200)

    def names(pid):
        return {task.read_text().strip() for task in Path(f"/proc/{pid}/task").glob("*/comm")}

    wait_until(lambda: {"admission", "counters", "state-writer", "supervisor"} <= names(server.pid))
    (engine,) = server.children()
    wait_until(lambda: {"roomd-engine", "control", "job-reader", "event-writer"} <= names(engine))
