"""What a workload is written in."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import harness

from .router import LlamaRouter

BASELINE = "llama-server"


@dataclass
class Case:
    """`measure(server)` returns {metric: value}, for a server that was started just for it.

    `servers` maps a name to a function that starts one. Ratios are taken against each whose
    name begins with BASELINE.
    """

    title: str
    servers: dict[str, Callable[[], harness.Server]]
    measure: Callable[[harness.Server], dict[str, float]]


@dataclass
class Setup:
    """What every case of one run shares."""

    folder: Path
    backend: str  # roomd's name for it
    device: str | None  # llama.cpp's, such as CUDA0; None on the CPU
    chosen_model: Path | None
    threads: int | None
    streams: list[int] | None
    quick: bool
    template: Path | None
    tuned: list[str]  # each is "key=value,key=value"

    def shaped_model(self, shape, **options):
        path = self.folder / ("-".join(map(str, [shape, *options.values()])) + ".gguf")
        return path if path.exists() else harness.write_model(path, shape=shape, **options)

    def real_model(self):
        if not harness.REAL_MODEL.exists():
            harness.run(
                [harness.ROOT / "scripts/get-model", "tests"], cwd=harness.ROOT, timeout=None
            )
        return harness.REAL_MODEL

    def model(self):
        """The one that --model names, else the 8B shape on a GPU and the real one on the CPU."""
        return self.chosen_model or (self.shaped_model("8b") if self.device else self.real_model())

    def roomd(self, model, **flags):
        """Starts roomd, serving `model` under the id "bench". It loads on the first request."""
        flags = {"backend": self.backend, "threads": self.threads, "threads_batch": None} | flags

        def start():
            folder = Path(tempfile.mkdtemp(dir=self.folder))
            (folder / "models").mkdir()
            harness.link_model(model, folder / "models", "bench")
            return harness.Roomd(folder, **flags)

        return start

    def roomds(self, model, **flags):
        """roomd by its name in the results: as it comes, and with each set of tuned settings."""
        return {"roomd": self.roomd(model, **flags)} | {
            f"roomd {text}": self.roomd(
                model, **flags | dict(pair.split("=") for pair in text.split(","))
            )
            for text in self.tuned
        }

    def llama_server(self, model, **flags):
        flags = {"device": self.device or "none", "threads": self.threads, "alias": "bench"} | flags
        return lambda: harness.LlamaServer(tempfile.mkdtemp(dir=self.folder), model, **flags)

    def llama_router(self, models, **flags):
        flags = {"device": self.device or "none", "threads": self.threads} | flags
        return lambda: LlamaRouter(tempfile.mkdtemp(dir=self.folder), models, **flags)
