"""One 8K prompt, and 8 agents that arrive together with one 8K system prompt."""

import random
from functools import partial

from bench.case import BASELINE, Case
from bench.load import stream_all

AGENTS = 8
OWN_TOKENS = 32
ANSWER_TOKENS = 128


def prompt(seed, tokens):
    return random.Random(seed).choices(range(300, 500), k=tokens)


def first_tokens(server, prompts, answer_tokens=4):
    """Seconds until the last of the prompts has its first token."""
    bodies = [{"prompt": each, "max_tokens": answer_tokens, "ignore_eos": True} for each in prompts]
    answers, _ = stream_all(server, "/v1/completions", bodies)
    return max(answer.first_event_s for answer in answers)


def measure_alone(tokens, server):
    first_tokens(server, [prompt(0, tokens // 4)])  # loads the model and warms the kernels
    return {"prefill tok/s": tokens / first_tokens(server, [prompt(1, tokens)])}


def measure_agents(tokens, server):
    first_tokens(server, [prompt(0, tokens // 4)])
    prompts = [prompt(1, tokens) + prompt(2 + agent, OWN_TOKENS) for agent in range(AGENTS)]
    return {"last first token, ms": 1000 * first_tokens(server, prompts, ANSWER_TOKENS)}


def cases(setup):
    model = setup.model()
    tokens = 8192 if setup.device and not setup.quick else 512
    context = tokens + 1024
    large = {"ubatch_size": 2048}
    theirs = {"parallel": 1, "ctx_size": context}
    servers = {
        BASELINE: setup.llama_server(model, **theirs),
        f"{BASELINE} --ubatch-size 2048 --cache-ram 0": setup.llama_server(
            model, cache_ram=0, **large, **theirs
        ),
        **setup.roomds(model),
        "roomd --ubatch-size 2048": setup.roomd(model, **large),
    }
    yield Case(f"one prompt of {tokens}", servers, partial(measure_alone, tokens))

    servers = {
        BASELINE: setup.llama_server(model, parallel=AGENTS, ctx_size=AGENTS * context),
        # With one slot it prefills the shared part once, and the agents take turns.
        f"{BASELINE} --parallel 1 --ubatch-size 2048 --cache-ram 0": setup.llama_server(
            model, cache_ram=0, **large, **theirs
        ),
        **setup.roomds(model),
    }
    yield Case(f"{AGENTS} agents sharing {tokens}", servers, partial(measure_agents, tokens))
