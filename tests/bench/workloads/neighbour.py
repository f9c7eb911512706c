"""A short chat's speed alone, then beside a 100K conversation that is idle, and later on."""

import time
from functools import partial

from bench.case import Case
from bench.workloads.prefill import first_tokens, prompt
from bench.workloads.throughput import generate

ANSWER_TOKENS = 128
READING_S = 5  # before the chat's next message


def measure(idle_tokens, server):
    generate(server, 1, ANSWER_TOKENS // 4)  # loads the model and warms the kernels
    alone = generate(server, 1, ANSWER_TOKENS)["tok/s"]
    first_tokens(server, [prompt(1, idle_tokens)])
    beside = generate(server, 1, ANSWER_TOKENS)["tok/s"]
    generate(server, 1, 2 * ANSWER_TOKENS)
    time.sleep(READING_S)
    later = generate(server, 1, ANSWER_TOKENS)["tok/s"]
    start_s = time.perf_counter()
    first_tokens(server, [prompt(1, idle_tokens)])
    return {
        "alone, tok/s": alone,
        "% kept at first": 100 * beside / alone,
        "% kept later": 100 * later / alone,
        "the long one's return, seconds": time.perf_counter() - start_s,
    }


def cases(setup):
    large = setup.device and not setup.quick
    model = setup.chosen_model or (setup.shaped_model("35b-a3b") if large else setup.model())
    tokens = 100_000 if large else 1024
    yield Case(f"{model.stem}, beside {tokens} idle", setup.roomds(model), partial(measure, tokens))
