"""The real models that `make test` fetches, and random-weight ones."""

import re
from pathlib import Path

from .programs import BUILD, DEPS, ROOT, flags, run, with_runtime

REAL_MODEL = ROOT / "models/SmolLM2-135M-Instruct.gguf"
EMBEDDING_MODEL = DEPS / "test-models/all-MiniLM-L6-v2.gguf"
RERANK_MODEL = DEPS / "test-models/ms-marco-MiniLM-L6-v2.gguf"

# In a random-weight model, tokens 0 to 255 are the bytes, and this is <|im_end|>.
END_OF_TURN = 258


def write_model(path, *, shape="tiny", **options):
    """Writes a random-weight GGUF and returns its path, or that of its first part.

    The options are those of tests/tools/worker/make_model.c: kind="hybrid", context=256, ...
    """
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    command = with_runtime(
        "tests/tools/worker/make_model", *flags({"shape": shape} | options), path
    )
    return Path(run(command, timeout=600).stdout.rstrip("\n"))


def write_architectures(folder, *options):
    """Writes a tiny model of each architecture that libllama has, and returns their paths."""
    writers = list(DEPS.glob("runtime/usr/libexec/*/llama.cpp-tests/test-llama-archs"))
    assert writers, f"test-llama-archs is missing: remove {DEPS}/runtime and run `make setup`"
    # It looks for ggml's backends in its working directory.
    launcher = BUILD / "with-runtime"
    backends = run([launcher, "/bin/sh", "-c", 'printf %s "$ROOMD_BACKEND_DIR"']).stdout
    run([launcher, writers[0], *options, "-o", folder], cwd=backends, timeout=600)
    return sorted(folder.glob("*.gguf"))


def link_model(path, folder, name=None):
    """Links a file, every part of a split one, or a folder into `folder`."""
    path = Path(path).absolute()
    assert path.exists(), f"{path} is missing; `make test-setup` fetches the real models"
    stem = re.sub(r"(-00001-of-\d{5})?\.gguf$", "", path.name)
    parts = path.parent.glob(f"{stem}-*-of-*.gguf") if "-00001-of-" in path.name else [path]
    for part in parts:
        (folder / ((name or stem) + part.name.removeprefix(stem))).symlink_to(part)
