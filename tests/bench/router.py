"""llama-server in router mode, where it starts a copy of itself for each model."""

import os
import re
from pathlib import Path

import harness
from harness.programs import flags

SYSTEM_LOADER = re.compile(rb"/lib(64)?/ld-linux[\w.-]+\0")


def runnable_copy(folder):
    """The router starts /proc/self/exe, which under a private loader is that loader. So this
    makes a copy that names the loader itself, and returns its command and environment."""
    loaders = list((harness.DEPS / "runtime/usr/lib").glob("*/ld-linux*"))
    if "ld-linux" not in (harness.BUILD / "with-runtime").read_text():
        return harness.BUILD / "llama-server", {}
    libraries = loaders[0].parent
    (folder / "ld.so").symlink_to(loaders[0])
    for backend in libraries.glob("ggml/backends*/*"):
        (folder / backend.name).symlink_to(backend)
    original = (harness.DEPS / "runtime/usr/bin/llama-server").read_bytes()
    copy = folder / "llama-server"
    copy.write_bytes(SYSTEM_LOADER.sub(lambda m: b"ld.so".ljust(len(m[0]), b"\0"), original, 1))
    copy.chmod(0o755)
    others = os.environ.get("LD_LIBRARY_PATH", "")
    return copy, {"LD_LIBRARY_PATH": f"{libraries}:{libraries}/llama:{others}"}


class LlamaRouter(harness.LlamaServer):
    """`models` maps ids to files. Each keyword is a flag, which the models inherit."""

    def __init__(self, folder, models, **settings):
        harness.Server.__init__(self, folder)
        self.port = harness.free_port()
        models_dir = self.folder / "models"
        models_dir.mkdir()
        for name, path in models.items():
            harness.link_model(Path(path), models_dir, name)
        program, env = runnable_copy(self.folder)
        fixed = {"models_dir": models_dir, "host": "127.0.0.1", "port": self.port, "offline": True}
        env["LLAMA_CACHE"] = self.folder / "cache"
        self.spawn([program, *flags(fixed | settings)], env, cwd=self.folder)
