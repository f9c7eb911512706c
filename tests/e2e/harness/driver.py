"""One engine, or one probe, through the daemon's client and without the daemon."""

import json
import os
import queue
import subprocess
import threading

from .programs import BUILD, DEADLINE_S

SCRIPTED = BUILD / "tests/tools/scripted_engine"
# A program that pytest starts takes over its high-water mark, below which an engine's peak reads 0.
# One that a shell forks starts afresh.
FORKED = ["sh", "-c", '"$@"; exit $?', "sh"]


class Driver:
    """The settings are those of tests/tools/drive_engine.c. Its log goes to stderr."""

    def __init__(self, env=None, pass_fds=(), prefix=(), **settings):
        settings = {"beside": BUILD / "with-runtime"} | settings
        self.process = subprocess.Popen(
            [*prefix, BUILD / "tests/tools/drive_engine", json.dumps(settings, default=str)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | (env or {}),
            pass_fds=pass_fds,
            text=True,
        )
        self.pid = None
        self.reports = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self.reports.put(json.loads(line))
        self.reports.put({"kind": "the driver ended"})

    def send(self, command):
        print(command, file=self.process.stdin, flush=True)
        return self

    def expect(self, *kinds):
        """The next report must be one of `kinds`; starts, progress and saving are passed over."""
        while True:
            report = self.reports.get(timeout=DEADLINE_S)
            self.pid = report.get("pid", self.pid)
            if report["kind"] in kinds:
                return report
            assert report["kind"] in ("started", "progress", "saving"), report

    def failure(self):
        report = self.expect("failed")
        self.expect("exited")
        return report

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        try:
            self.process.stdin.close()
            assert error or self.process.wait(DEADLINE_S) in (0, -9)
        finally:
            self.process.kill()
            self.process.wait()
