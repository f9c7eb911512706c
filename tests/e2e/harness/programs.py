"""Where the build is, and how to run and wait for its programs."""

import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / os.environ.get("ROOMD_BUILD", "build")
DEPS = ROOT / os.environ.get("DEPS", "deps")
DEADLINE_S = 120  # generous: it is only reached when something is wrong


def wait_until(condition, what="the condition", timeout_s=DEADLINE_S):
    """Polls `condition` and returns its first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}")
        time.sleep(0.01)
    return value


def with_runtime(program, *args):
    """The command that starts a program of the build that links libllama."""
    return [str(word) for word in (BUILD / "with-runtime", BUILD / program, *args)]


def run(command, *, check=True, env=None, timeout=DEADLINE_S, text=True, **options):
    """Runs to the end and captures the output. `env` adds to the environment."""
    result = subprocess.run(
        [str(word) for word in command],
        env=os.environ | (env or {}),
        capture_output=True,
        timeout=timeout,
        text=text,
        **options,
    )
    assert not check or result.returncode == 0, (
        f"{command} exited with {result.returncode}:\n{result.stdout}\n{result.stderr}"
    )
    return result


def flags(settings):
    """{"memory_limit": "1G", "pinned": True} as flags. None is left out, and a list repeats."""
    words = []
    for name, values in settings.items():
        flag = "--" + name.replace("_", "-")
        for value in values if isinstance(values, list) else [values]:
            if value is True:
                words.append(flag)
            elif value is False:
                words.append(f"{flag}=false")
            elif value is not None:
                words += [flag, str(value)]
    return words
