"""What the phases share: the sizes, the settings, and the daemon under test."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

from .daemon import Daemon, Failed, Json, write_config

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Sizes:
    context: int
    needle_tokens: int
    client_rounds: int
    speed_prompt_tokens: int
    speed_answer_tokens: int
    micro_batches: tuple[int, ...]


FULL = Sizes(8192, 7000, 3, 2048, 128, (256, 512, 1024, 2048))
QUICK = Sizes(768, 400, 1, 128, 8, (64, 128))


@dataclass
class Gate:
    folder: Path  # temporary
    sizes: Sizes
    settings: dict[str, object]  # the owner's, with the backend
    build: Path | None = None  # None until the build phase has made it
    model: Path | None = None
    device: Json = field(default_factory=dict)  # as /budget gives it
    checkup: Json = field(default_factory=dict)  # `roomctl doctor --json`
    progress: str = ""  # how far a long phase had come, should it be interrupted
    _subject: Daemon | None = None
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def program(self, name: str) -> Path:
        assert self.build
        return self.build / name

    def config(self, **changes: object) -> Path:
        """Writes a settings file: the gate's own, then the owner's, then `changes`."""
        assert self.model
        own = {"context": self.sizes.context, "save_conversations": "false"}
        fixed = {
            "listen": "127.0.0.1:0",
            "models": f'"{self.folder / "models"}"',
            "state_dir": f'"{self.folder / "state"}"',
        }
        path = self.folder / f"{next(self._numbers)}.conf"
        (self.folder / "models").mkdir(exist_ok=True)
        write_config(path, own | self.settings | fixed | changes, self.model)
        return path

    @property
    def subject(self) -> Daemon:
        """The daemon under test, started if it is not running."""
        if not self._subject or self._subject.process.poll() is not None:
            self._subject = Daemon(self.program("roomd"), self.config())
            device = self._subject.budget()["device"]
            if self.device and device["backend"] != self.device["backend"]:
                self.stop()
                raise Failed(f"roomd now runs on {device['backend']}: {device['reason']}")
            self.device = device
        return self._subject

    def start(self, **changes: object) -> Daemon:
        """Another daemon, in place of the subject, so that the model is in memory only once."""
        self.stop()
        return Daemon(self.program("roomd"), self.config(**changes))

    def reference(self) -> Daemon:
        """The CPU, with nothing that could hide or share a fault of the subject's."""
        return self.start(
            backend="cpu",
            speculation="off",
            kv_type="f16",
            rope_scaling="auto",
            rope_freq_base="auto",
            rope_freq_scale="auto",
        )

    def stop(self) -> None:
        if self._subject:
            self._subject.stop()
        self._subject = None
