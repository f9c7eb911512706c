"""What a split costs: one model on one roomd, and over two on loopback, which adds no network."""

import contextlib
from functools import partial

import harness
from bench.case import BASELINE, Case
from bench.workloads.prefill import measure_alone
from bench.workloads.throughput import measure

PROMPT_TOKENS = 512
SETTINGS = {"parallel": 1, "context": 2048}
LIMIT_SHARE = 0.8  # of the whole need, on each host: a good part of it is paid on both


class Pair(harness.Client):
    """A coordinator and its peer. Requests go to the coordinator."""

    def __init__(self, setup, model):
        with setup.roomd(model, **SETTINGS)() as alone:
            limit = int(LIMIT_SHARE * alone.get("/models/bench/plan").expect()["required_bytes"])
        with contextlib.ExitStack() as servers:
            start = partial(setup.roomd, model, memory_limit=limit, **SETTINGS)
            peer = servers.enter_context(start(lend_address="127.0.0.1")())
            coordinator = servers.enter_context(start(peers=peer.url)())
            assert coordinator.post("/models/bench/load").expect()["peers"]
            super().__init__(coordinator.port)
            self.servers = servers.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.servers.close()


def measure_both(tokens, server):
    return {"tok/s": measure(1, tokens, server)["tok/s"]} | measure_alone(PROMPT_TOKENS, server)


def cases(setup):
    model = setup.model()
    servers = {
        BASELINE: setup.llama_server(model, parallel=1, ctx_size=SETTINGS["context"]),
        "roomd": setup.roomd(model, **SETTINGS),
        "roomd, split over two": partial(Pair, setup, model),
    }
    yield Case(f"{model.stem}, split", servers, partial(measure_both, 16 if setup.quick else 128))
