"""An 8K conversation, a swap to another model, and back. The files are in page cache."""

from functools import partial

import harness
from bench.case import BASELINE, Case
from bench.load import stream_all
from bench.workloads.prefill import prompt
from harness import room

NEW_TOKENS = 32


def ask(server, tokens, model="bench"):
    body = {"model": model, "prompt": tokens, "max_tokens": 4, "ignore_eos": True}
    answer = stream_all(server, "/v1/completions", [body])[0][0]
    cached = answer.usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    return 1000 * answer.first_event_s, len(tokens) - cached


def measure(tokens, forgetful, server):
    history = prompt(1, tokens)
    # A server that kept nothing in one round is spared the first prefill in the others.
    ask(server, history[:NEW_TOKENS] if type(server) in forgetful else history)
    away_ms, _ = ask(server, prompt(2, NEW_TOKENS), "other")
    back_ms, prefilled = ask(server, history + prompt(3, NEW_TOKENS))
    if prefilled == tokens + NEW_TOKENS:
        forgetful.add(type(server))
    return {
        "first token on return, ms": back_ms,
        "prefilled on return": prefilled,
        "first token of the other model, ms": away_ms,
    }


def cases(setup):
    model = setup.chosen_model or setup.real_model()
    context = 1024 if setup.quick else 8192  # all that the real model was trained for
    tokens = context - 2 * NEW_TOKENS
    with setup.roomd(model, context=context)() as sizer:
        need_bytes = room.plan(sizer, "bench")["required_bytes"]

    def roomd():
        # The two names would share one engine, were their load settings equal.
        config = "[model other]\nenvironment = BENCH_COPY=1"
        limit_bytes = need_bytes * 5 // 4
        server = setup.roomd(model, config=config, context=context, memory_limit=limit_bytes)()
        harness.link_model(model, server.models_dir, "other")
        return server

    flags = {"models_max": 1, "ctx_size": context, "parallel": 1, "fit": "off", "no_warmup": True}
    router = setup.llama_router({"bench": model, "other": model}, **flags)
    servers = {BASELINE: router, "roomd": roomd}
    yield Case(f"{model.stem}, swap at {tokens}", servers, partial(measure, tokens, set()))
