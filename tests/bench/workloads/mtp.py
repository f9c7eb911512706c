"""Greedy answers of fresh text, from a model with a prediction head.

A start takes longer than the answers, so one server is timed at every number of streams. The
model is the 27b shape with a head, unless --model names a file."""

import statistics
from functools import partial

from bench.case import BASELINE, Case
from bench.load import stream_all
from bench.time_use import time_uses

CONTEXT_PER_STREAM = 1024
REPEATS = 3
# llama-server then accepts about 65% of three drafts, as is reported of published heads.
LARGE = {"mtp": 96}
SMALL = {"kind": "hybrid", "width": 128, "layers": 4, "vocab": 32768, "mtp": 1}


def generate(server, streams, tokens, turn):
    bodies = [
        {"prompt": [300 + 100 * turn + stream], "max_tokens": tokens, "temperature": 0}
        for stream in range(streams)
    ]
    answers, _ = stream_all(server, "/v1/completions", bodies)
    assert [answer.usage["completion_tokens"] for answer in answers] == [tokens] * streams
    return answers


def measure(counts, tokens, server):
    figures = {}
    for streams in counts:
        length = tokens if streams < 8 else tokens // 2
        generate(server, streams, length // 2, 0)  # loads the model and warms the kernels
        repeats = REPEATS if streams == 1 else 1
        before = time_uses(server)
        turns = [generate(server, streams, length, streams + turn) for turn in range(repeats)]
        seconds = statistics.mean(max(answer.end_s for answer in turn) for turn in turns)
        figures[f"tok/s, {streams} at once"] = streams * length / seconds
        timings = [answer.chunks[-1].get("timings", {}) for turn in turns for answer in turn]
        if drafted := sum(each.get("draft_n", 0) for each in timings):
            accepted = sum(each.get("draft_n_accepted", 0) for each in timings)
            figures[f"% of drafts right, {streams} at once"] = 100 * accepted / drafted
            figures[f"drafts for 100 tokens, {streams} at once"] = (
                100 * drafted / (len(timings) * length)
            )
        for use, amount in (time_uses(server) - before).items():
            figures[f"{use}, {streams} at once"] = amount
    return figures


def cases(setup):
    model = setup.chosen_model or (
        setup.shaped_model("27b", **LARGE) if setup.device else setup.shaped_model("tiny", **SMALL)
    )
    counts = setup.streams or ([1, 4, 16] if setup.device else [1, 4])
    theirs = {
        "parallel": max(counts),
        "ctx_size": CONTEXT_PER_STREAM * max(counts),
        "cache_ram": 0,
        "backend_sampling": bool(setup.device) or None,
    }
    servers = {
        BASELINE: setup.llama_server(model, **theirs),
        **{
            f"{BASELINE} with {drafts} drafts": setup.llama_server(
                model, spec_type="draft-mtp", spec_draft_n_max=drafts, **theirs
            )
            for drafts in (2, 3)
        },
        **setup.roomds(model, log_level="debug"),
        "roomd --speculation off": setup.roomd(model, speculation="off"),
    }
    yield Case(model.stem, servers, partial(measure, counts, 32 if setup.quick else 256))
