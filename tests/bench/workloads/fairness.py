"""A 16K prompt arrives while 8 streams decode: their worst gap, and its prefill speed.

A fresh server then reads the same prompt alone."""

import queue
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.case import BASELINE, Case
from bench.load import stream_all
from bench.workloads.prefill import first_tokens, prompt

STREAMS = 8
ANSWER_TOKENS = 400


def measure(tokens, server):
    first_tokens(server, [prompt(0, tokens // 16)])  # loads the model and warms the kernels
    bodies = [
        {"prompt": [300 + i], "seed": i, "max_tokens": ANSWER_TOKENS, "ignore_eos": True}
        for i in range(STREAMS)
    ]
    flowing = queue.SimpleQueue()
    with ThreadPoolExecutor() as pool:
        streams = pool.submit(stream_all, server, "/v1/completions", bodies, flowing.put)
        from_s = flowing.get(timeout=600)
        prefill_s = first_tokens(server, [prompt(1, tokens)])
        answers, _ = streams.result()
    end_s = from_s + prefill_s
    return {
        "worst gap, ms": 1000 * max(max(each.gaps_s(from_s, end_s)) for each in answers),
        "prefill tok/s": tokens / prefill_s,
    }


def measure_alone(tokens, server):
    first_tokens(server, [prompt(0, tokens // 16)])
    return {"prefill tok/s": tokens / first_tokens(server, [prompt(1, tokens)])}


def cases(setup):
    model = setup.model()
    tokens = 16384 if setup.device and not setup.quick else 1024
    slots, context = STREAMS + 1, tokens + 1024
    servers = {
        BASELINE: setup.llama_server(model, parallel=slots, ctx_size=slots * context),
    } | setup.roomds(model)
    yield Case(f"{tokens} among {STREAMS} streams", servers, partial(measure, tokens))
    yield Case(f"{tokens} alone", servers, partial(measure_alone, tokens))
