"""The fixtures that every end-to-end test can use. docs/dev/testing.md lists them."""

import contextlib
import os

import pytest

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402


def is_built_with(flag):
    flags = harness.BUILD / "obj/flags.txt"
    return flags.exists() and flag in flags.read_text()


def pytest_collection_modifyitems(config, items):
    """Leaves out what a sanitizer would break, and slow tests that `-m` did not ask for."""
    unwanted = {mark for mark in ("slow", "monitoring") if mark not in config.option.markexpr}
    if is_built_with("-fsanitize"):
        unwanted.add("unsanitized")
    left_out = [item for item in items if unwanted & {mark.name for mark in item.iter_markers()}]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def forbid_skip(report, node):
    skipped = report.skipped and not hasattr(report, "wasxfail")
    if skipped and os.environ.get("CI") and not node.get_closest_marker("hardware"):
        report.outcome = "failed"
        report.longrepr = f"Only a test marked `hardware` may skip in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return forbid_skip((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = forbid_skip((yield), item)
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            for server in value.started if isinstance(value, Starter) else [value]:
                if isinstance(server, harness.Server):
                    report.sections.append((str(server.log_path), server.log[-8000:]))
    return report


class Starter(contextlib.ExitStack):
    """Call it to start a server in a new folder. Leaving it stops every one, and checks them."""

    def __init__(self, kind, folders, **defaults):
        super().__init__()
        self.kind, self.folders, self.defaults = kind, folders, defaults
        self.started = []

    def __call__(self, *args, **settings):
        server = self.kind(self.folders.mktemp("server"), *args, **self.defaults | settings)
        self.started.append(self.enter_context(server))
        return server


def roomd_starter(request, folders):
    if request.node.get_closest_marker("plain_engine") and is_built_with("-fsanitize=thread"):
        return Starter(harness.Roomd, folders, engine_program=harness.ROOT / "build/roomd-engine")
    return Starter(harness.Roomd, folders)


@pytest.fixture
def roomd(request, tmp_path_factory):
    """roomd(*models, config=None, env=None, prefix=(), **flags) starts a harness.Roomd."""
    with roomd_starter(request, tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def module_roomd(request, tmp_path_factory):
    """The same, for a server that a file's tests share."""
    with roomd_starter(request, tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    """llama_server(model, **flags) starts a harness.LlamaServer on the CPU."""
    defaults = {"device": "none", "threads": 1, "ctx_size": 2048, "no_warmup": True}
    with Starter(harness.LlamaServer, tmp_path_factory, **defaults) as start:
        yield start


@pytest.fixture(scope="session")
def template_file(tmp_path_factory):
    """template_file(text) writes a chat template and returns its path."""

    def write(text):
        path = tmp_path_factory.mktemp("template") / "tools.jinja"
        path.write_text(text)
        return path

    return write


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """make_model(name, **options) writes a new random-weight model whose id is `name`."""
    return lambda name, **options: harness.write_model(
        tmp_path_factory.mktemp("model") / f"{name}.gguf", **options
    )


@pytest.fixture(scope="session")
def tiny_model(make_model):
    """The id is "tiny". Tests share the file, so they must not change it."""
    return make_model("tiny")


def fetched(path):
    assert path.exists(), f"{path} is missing: run `make test-setup`"
    return path


@pytest.fixture(scope="session")
def real_model():
    """The id is real_model.stem."""
    return fetched(harness.REAL_MODEL)


@pytest.fixture(scope="session")
def embedding_model():
    return fetched(harness.EMBEDDING_MODEL)


@pytest.fixture(scope="session")
def rerank_model():
    return fetched(harness.RERANK_MODEL)


@pytest.fixture(scope="module")
def tiny_server(module_roomd, tiny_model):
    return module_roomd(tiny_model)


@pytest.fixture(scope="module")
def real_server(module_roomd, real_model):
    return module_roomd(real_model, context=2048)
