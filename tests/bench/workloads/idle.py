"""Resident memory at rest, after one answer from a tiny model."""

from bench.case import BASELINE, Case
from bench.load import stream_all

MIB = 1 << 20


def measure(server):
    stream_all(server, "/v1/completions", [{"prompt": "Hello", "max_tokens": 16}])
    own_bytes = server.rss_bytes()
    return {
        "daemon RSS MiB": own_bytes / MIB,
        "with engines RSS MiB": (own_bytes + sum(map(server.rss_bytes, server.children()))) / MIB,
    }


def cases(setup):
    model = setup.shaped_model("tiny", ascii=True)
    servers = {BASELINE: setup.llama_server(model), "roomd": setup.roomd(model)}
    yield Case("idle", servers, measure)
