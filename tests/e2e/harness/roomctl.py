"""Runs roomctl with its output in a pipe, in a file or on a terminal."""

import contextlib
import os
import pty
import subprocess
import termios

from .programs import BUILD, DEADLINE_S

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
