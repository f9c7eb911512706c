"""Total tokens a second, with 128 tokens for each stream after a one-token prompt."""

from contextlib import nullcontext
from functools import partial

import harness
from bench.case import BASELINE, Case
from bench.load import stream_all
from bench.time_use import time_uses

CONTEXT_PER_STREAM = 1024
# llama-server's defaults, spelled out so that both servers do the same work.
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "ignore_eos": True}


def generate(server, streams, tokens):
    bodies = [
        {"prompt": [300 + stream], "seed": stream, "max_tokens": tokens} | SAMPLING
        for stream in range(streams)
    ]
    answers, busy = stream_all(server, "/v1/completions", bodies)
    assert [answer.usage["completion_tokens"] for answer in answers] == [tokens] * streams
    return {
        "tok/s": streams * tokens / max(answer.end_s for answer in answers),
        "client CPU %": 100 * busy,
    }


def measure(streams, tokens, server):
    if isinstance(server, list):
        return {"tok/s": float(harness.run([*server, streams, tokens]).stdout)}
    generate(server, streams, tokens // 4)  # loads the model and warms the kernels
    before = time_uses(server)
    return generate(server, streams, tokens) | (time_uses(server) - before)


def cases(setup):
    model = setup.model()
    bare_loop = harness.with_runtime("tests/tools/worker/bare_loop", model, setup.backend)
    for streams in setup.streams or ([1, 16, 32] if setup.device else [1, 4]):
        pool = CONTEXT_PER_STREAM * streams
        theirs = {"parallel": streams, "ctx_size": pool}  # naming --parallel gives split KV
        servers = {
            BASELINE: setup.llama_server(model, **theirs),
        } | setup.roomds(model, log_level="debug")
        if setup.device:
            servers[f"{BASELINE} --backend-sampling --cache-ram 0"] = setup.llama_server(
                model, backend_sampling=True, cache_ram=0, **theirs
            )
            servers["bare loop"] = partial(nullcontext, bare_loop)
        tokens = 16 if setup.quick else 128
        yield Case(f"{model.stem}, {streams} at once", servers, partial(measure, streams, tokens))
