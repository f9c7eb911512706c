"""The log, when nobody reads it."""

import fcntl
import os
import re
from concurrent.futures import ThreadPoolExecutor
from subprocess import Popen

import pytest

from harness import BUILD, Client
from harness.answers import COMPLETIONS, completion
from harness.programs import DEADLINE_S

# Two batches of the queue and the pipe hold less than the log lines of this many refusals.
REFUSALS = 2000
TOO_MUCH = {"name": "n" * 60, "host_bytes": 1 << 40}


@pytest.fixture
def unread(tiny_model, tmp_path):
    """(a client, the daemon, its log), where the log is a small pipe."""
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    flags = ["--listen=127.0.0.1:0", "--backend=cpu", "--threads=1", "--log-level=debug"]
    folders = [f"--models={tiny_model.parent}", f"--state-dir={tmp_path}"]
    with Popen([BUILD / "roomd", *flags, *folders], stderr=writer) as daemon, open(reader) as log:
        os.close(writer)
        try:
            listening = next(line for line in log if "listening on" in line)
            yield Client(int(listening.rpartition(":")[2])), daemon, log
        finally:
            daemon.kill()


def refuse(client, count):
    for _ in range(count):
        client.post("/leases", TOO_MUCH, timeout_s=20).expect(503)


def test_a_full_log_drops_and_counts_and_holds_up_nobody(unread):
    client, daemon, log = unread
    refuse(client, REFUSALS)
    client.post(COMPLETIONS, completion()).expect()
    counted = int(re.search(r"\nroomd_log_dropped_total (\d+)", client.get("/metrics").text)[1])
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(log.read)
        daemon.terminate()
        text = rest.result(DEADLINE_S)
    assert daemon.wait(DEADLINE_S) == 0
    dropped = sum(map(int, re.findall(r"warning: dropped (\d+) log messages", text)))
    assert 0 < counted <= dropped < 3 * REFUSALS
    assert text.count("no room") + text.count("POST /leases") + dropped >= 2 * REFUSALS


def test_a_full_log_does_not_keep_the_daemon_from_stopping(unread):
    client, daemon, _ = unread
    refuse(client, 100)
    daemon.terminate()
    assert daemon.wait(DEADLINE_S) == 0
