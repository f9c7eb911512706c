"""roomd and llama-server as child processes, each with a folder of its own."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from .client import Client
from .models import link_model
from .programs import BUILD, DEADLINE_S, flags, wait_until

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|: runtime error: ")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def live_processes():
    """(pid, parent, session) of every process that is not a zombie."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            stat = Path(f"/proc/{pid}/stat").read_bytes()
            state, parent, _, session = stat.rpartition(b")")[2].split()[:4]
            if state != b"Z":
                yield int(pid), int(parent), int(session)


def is_thread_busy(pid, name):
    with contextlib.suppress(OSError):
        for task in sorted(map(int, os.listdir(f"/proc/{pid}/task"))):
            stat = Path(f"/proc/{pid}/task/{task}/stat").read_text(errors="replace")
            if found := re.search(rf"\({name}\) (.)", stat):
                return found[1] in "RD"
    return False


class Server(Client):
    """As a context manager, it stops the server and checks how it stopped."""

    def __init__(self, folder):
        super().__init__(port=None)
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log_path = self.folder / "log.txt"
        self.stopped = False

    def spawn(self, command, env=None, timeout_s=DEADLINE_S, **options):
        """Starts the process, and returns once it is ready."""
        self.stopped = False
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                env=os.environ | {name: str(value) for name, value in (env or {}).items()},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        try:
            wait_until(
                lambda: self.process.poll() is not None or self.is_ready(), "the server", timeout_s
            )
            assert self.process.poll() is None, f"exit {self.process.returncode}:\n{self.log}"
        except BaseException:
            self.kill()
            raise

    def is_ready(self):
        raise NotImplementedError

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, pattern):
        """Returns the first match of a regular expression in the log, once there is one."""
        return wait_until(lambda: re.search(pattern, self.log), f"{pattern!r} in the log")

    def children(self):
        """The pids of the live processes that the server started, orphans included."""
        return [
            pid
            for pid, parent, session in live_processes()
            if pid != self.pid and self.pid in (parent, session)
        ]

    def rss_bytes(self, pid=None):
        status = Path(f"/proc/{pid or self.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+) kB", status)[1]) * 1024

    def kill(self):
        """Ends the server and its children at once, and checks nothing."""
        self.stopped = True
        for pid in self.children():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Roomd(Server):
    """A running roomd that serves `files`: GGUF files, or folders of them.

    Each keyword is a flag (memory_limit="1G"), and None removes one of the defaults below.
    `config` is the text of an INI file; flags win over it. `env` adds to the environment, and
    `prefix` is a command to start the daemon through, such as ["prlimit", "--as=1000000000"].
    """

    def __init__(
        self, folder, *files, config=None, env=None, prefix=(), program=BUILD / "roomd", **settings
    ):
        super().__init__(folder)
        self.models_dir = self.folder / "models"
        self.state_dir = self.folder / "state"
        self.config_path = self.folder / "roomd.conf"
        self.models_dir.mkdir(exist_ok=True)
        for file in files:
            self.add_model(file)
        defaults = {
            "listen": "127.0.0.1:0",
            "models": self.models_dir,
            "state_dir": self.state_dir,
            "backend": "cpu",
            "threads": 1,  # ggml's threads spin, and crawl on a busy machine
            "threads_batch": 1,
        }
        if config is not None:
            self.config_path.write_text(config)
            defaults["config"] = self.config_path
        self.command = [*prefix, program, *flags(defaults | settings)]
        # An engine's report would otherwise be lost in its log.
        self.env = {
            name: f"{os.environ.get(name, '')}:log_path='{self.folder}/sanitizer'"
            for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS")
        } | (env or {})
        self.start()

    def add_model(self, path, name=None):
        """Links a model into the served folder, under the id `name` or its own."""
        link_model(path, self.models_dir, name)

    def add_copy(self, path, name):
        """Serves a copy of a model's file, which, unlike a link, gets an engine of its own."""
        shutil.copy(path, self.models_dir / f"{name}.gguf")

    def start(self):
        """Starts it again after stop() or kill(), on the same folders and a new port."""
        self.__dict__.pop("openai", None)
        self.__dict__.pop("anthropic", None)
        self.__dict__.pop("ollama", None)
        self.spawn(self.command, self.env, cwd=self.folder)

    @property
    def log(self):
        """With all that it has logged so far, though a thread of its own does the writing."""
        wait_until(lambda: not is_thread_busy(self.pid, "log-writer"), "the log to be written")
        return super().log

    def is_ready(self):
        if found := re.search(r"listening on http://\S+:(\d+)\D", self.log):
            self.port = int(found[1])
        return bool(found)

    def stop(self):
        """Sends SIGTERM, and asserts exit 0, no engine left behind and no sanitizer report."""
        if self.stopped:
            return
        try:
            self.process.terminate()
            status = self.process.wait(DEADLINE_S)
            left = self.children()
        finally:
            self.kill()
        reports = [path.read_text(errors="replace") for path in self.folder.glob("sanitizer.*")]
        output = "\n".join([self.log, *reports])
        assert not SANITIZER_REPORT.search(output), output
        assert status == 0, f"roomd exited with {status}:\n{output}"
        assert not left, f"roomd left processes {left} behind:\n{output}"


class LlamaServer(Server):
    """A running llama-server on the same runtime. Each keyword is a flag (ctx_size=512)."""

    def __init__(self, folder, model, env=None, **settings):
        super().__init__(folder)
        self.port = free_port()
        fixed = {"model": Path(model).absolute(), "host": "127.0.0.1", "port": self.port}
        self.spawn([BUILD / "llama-server", *flags(fixed | settings)], env)

    def is_ready(self):
        with contextlib.suppress(ConnectionError):
            return self.get("/health").status == 200
        return False
