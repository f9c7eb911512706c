"""What a large chat request costs the daemon. Each ends in the overflow error, once rendered."""

import re
import time
from functools import partial
from pathlib import Path

from bench.case import Case
from harness import room

MESSAGE = "All work and no play makes a dull prompt. " * 24  # 1 KB


def peak_rss_mib(server):
    return (
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) / 1024
    )


def measure(kilobytes, server):
    room.load(server, "bench").expect()
    messages = [
        {"role": ("user", "assistant")[i % 2], "content": MESSAGE} for i in range(kilobytes)
    ]
    messages.append({"role": "user", "content": "And?"})
    before_mib = peak_rss_mib(server)
    answer = server.send("POST", "/v1/chat/completions", {"model": "bench", "messages": messages})
    start_s = time.perf_counter()
    assert answer.read().expect(400)["error"]["code"] == "context_length_exceeded"
    return {
        "ms": 1000 * (time.perf_counter() - start_s),
        "daemon peak growth MiB": peak_rss_mib(server) - before_mib,
    }


def cases(setup):
    servers = {"roomd": setup.roomd(setup.shaped_model("tiny", ascii=True))}
    for kilobytes in (100, 1000, 10000):
        yield Case(f"{kilobytes} KB", servers, partial(measure, kilobytes))
