"""Runs roomctl with its output in a pipe, in a file or on a terminal."""

import contextlib
import os
import pty
import select
import subprocess
import termios
from pathlib import Path

from .programs import BUILD, DEADLINE_S, wait_until

ROOMCTL = BUILD / "roomctl"


def on_terminal(words, columns=80, **env):
    """What a terminal of that width is sent, from both streams."""
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (24, columns))
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | env
    output = b""
    with subprocess.Popen([ROOMCTL, *words], stdout=device, stderr=device, env=env) as process:
        os.close(device)
        with contextlib.suppress(OSError):  # the end of a terminal's output is an error
            while piece := os.read(screen, 65536):
                output += piece
        process.wait(DEADLINE_S)
    os.close(screen)
    return output.decode().replace("\r\n", "\n")


class Terminal:
    """roomctl on a terminal of its own, at which a test types."""

    def __init__(self, words):
        self.screen, device = pty.openpty()
        termios.tcsetwinsize(device, (24, 200))
        self.unread = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", ROOMCTL, *words],
            stdin=device,
            stdout=device,
            stderr=device,
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C"},
        )
        os.close(device)

    def type(self, text):
        os.write(self.screen, text.encode())

    def until(self, text):
        """Waits for `text`, and returns what came before it."""
        while text.encode() not in self.unread:
            assert select.select([self.screen], [], [], DEADLINE_S)[0], self.unread
            self.unread += os.read(self.screen, 65536)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def prompt(self, text=">>> "):
        """The same for a prompt, and then waits until roomctl is reading keys."""
        before = self.until(text)
        stat = Path(f"/proc/{self.process.pid}/stat")
        wait_until(
            lambda: (
                not termios.tcgetattr(self.screen)[3] & termios.ICANON
                and ") S " in stat.read_text()
            ),
            "the line editor",
        )
        return before

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)


@contextlib.contextmanager
def in_background(words, output):
    """Both streams go to the file `output`. The process is killed if it outlives the block."""
    with (
        output.open("wb") as file,
        subprocess.Popen([ROOMCTL, *words], stdout=file, stderr=file) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
