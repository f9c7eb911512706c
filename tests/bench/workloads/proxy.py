"""What roomd adds to llama-server as its external engine. The targets: 0.97 of the direct
throughput, and under 1 ms more to the first token.

Both ways lead to the same process and take turns, so that little but the proxy differs.
"""

import shlex
import statistics
import tempfile
from functools import partial
from pathlib import Path

import harness
from bench.case import Case
from bench.load import stream_all
from bench.workloads.throughput import CONTEXT_PER_STREAM, generate
from harness import room
from harness.programs import flags


def start(setup, model, streams):
    settings = {"model": model.absolute(), "device": setup.device or "none"}
    settings |= {"threads": setup.threads, "parallel": streams}
    settings["ctx_size"] = CONTEXT_PER_STREAM * streams
    command = shlex.join([str(harness.BUILD / "llama-server"), *flags(settings)])
    config = f"[model bench]\ncommand = {command} --port ${{PORT}}\nhost_bytes = 1GiB\n"
    return harness.Roomd(tempfile.mkdtemp(dir=setup.folder), config=config, backend=setup.backend)


def take_turns(server, turns, measure):
    """Returns the medians of `measure`: direct, and through roomd."""
    pid = room.load(server, "bench").expect()["pid"]
    port = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[-2]
    ways = [(harness.Client(int(port)), []), (server, [])]
    for turn in range(turns + 1):
        for way, values in ways[:: -1 if turn % 2 else 1]:
            values.append(measure(way))
    return [statistics.median(values[1:]) for _, values in ways]  # the first turn warms up


def throughput(streams, tokens, turns, server):
    direct, proxied = take_turns(server, turns, lambda way: generate(way, streams, tokens)["tok/s"])
    return {"direct tok/s": direct, "proxied tok/s": proxied, "% of direct": 100 * proxied / direct}


def first_token_us(way):
    answers, _ = stream_all(way, "/v1/completions", [{"prompt": [300], "max_tokens": 1}])
    return 1e6 * answers[0].first_event_s


def first_token(turns, server):
    direct, proxied = take_turns(server, turns, first_token_us)
    return {"direct µs": direct, "proxied µs": proxied, "added µs": proxied - direct}


def cases(setup):
    model = setup.model()
    tokens, turns = (16, 2) if setup.quick else (128, 6)
    for streams in setup.streams or [1, 4]:
        yield Case(
            f"proxy, {model.stem}, {streams} at once",
            {"roomd": partial(start, setup, model, streams)},
            partial(throughput, streams, tokens, turns),
        )
    # On the tiny model, because a real one's own jitter is larger than what is measured.
    servers = {"roomd": partial(start, setup, setup.shaped_model("tiny", ascii=True), 1)}
    yield Case("proxy, first token", servers, partial(first_token, 50 * turns))
