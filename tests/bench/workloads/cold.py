"""From a request for a model that is not loaded to its first token. The file is in page cache."""

from bench.case import BASELINE, Case
from bench.load import stream_all
from harness import room

CONTEXT = 8192


def measure(server):
    answers, _ = stream_all(server, "/v1/completions", [{"prompt": [300], "max_tokens": 1}])
    return {"first token, ms": 1000 * answers[0].first_event_s}


def cases(setup):
    model = setup.model()

    def planned():
        server = setup.roomd(model, context=CONTEXT)()
        room.plan(server, "bench")
        return server

    models = {"bench": model}
    servers = {
        BASELINE: setup.llama_router(models, ctx_size=CONTEXT),
        f"{BASELINE} --fit off --no-warmup": setup.llama_router(
            models, ctx_size=CONTEXT, fit="off", no_warmup=True
        ),
        "roomd, first ever": setup.roomd(model, context=CONTEXT),
        "roomd": planned,
    }
    yield Case(f"{model.stem}, cold", servers, measure)
