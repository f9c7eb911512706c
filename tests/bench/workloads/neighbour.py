"""A short chat's speed alone, then beside a 100K conversation that is idle, and later on.

It also times a message during that conversation's move to disk, and a stream during its return."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.case import Case
from bench.load import stream_all
from bench.workloads.prefill import first_tokens, prompt
from bench.workloads.throughput import generate

ANSWER_TOKENS = 128
READING_S = 5  # before the chat's next message
MOVING_S = 0.6  # after an answer, the move has then just begun


def return_beside_a_stream(server, idle_tokens):
    body = {"prompt": [300], "max_tokens": 8 * ANSWER_TOKENS, "ignore_eos": True}
    flowing = queue.SimpleQueue()
    with ThreadPoolExecutor() as pool:
        streams = pool.submit(stream_all, server, "/v1/completions", [body], flowing.put)
        from_s = flowing.get(timeout=600)
        return_s = first_tokens(server, [prompt(1, idle_tokens)])
        [answer], _ = streams.result()
    return {
        "the long one's return, seconds": return_s,
        "worst gap meanwhile, ms": 1000 * max(answer.gaps_s(from_s, from_s + return_s), default=0),
    }


def measure(idle_tokens, server):
    generate(server, 1, ANSWER_TOKENS // 4)  # loads the model and warms the kernels
    alone = generate(server, 1, ANSWER_TOKENS)["tok/s"]
    first_tokens(server, [prompt(1, idle_tokens)])
    beside = generate(server, 1, ANSWER_TOKENS)["tok/s"]
    generate(server, 1, 2 * ANSWER_TOKENS)
    time.sleep(MOVING_S)
    message_s = first_tokens(server, [prompt(2, 20)])
    time.sleep(READING_S)
    later = generate(server, 1, ANSWER_TOKENS)["tok/s"]
    return {
        "alone, tok/s": alone,
        "% kept at first": 100 * beside / alone,
        "% kept later": 100 * later / alone,
        "first token during the move, ms": 1000 * message_s,
    } | return_beside_a_stream(server, idle_tokens)


def cases(setup):
    large = setup.device and not setup.quick
    model = setup.chosen_model or (setup.shaped_model("35b-a3b") if large else setup.model())
    tokens = 100_000 if large else 1024
    yield Case(f"{model.stem}, beside {tokens} idle", setup.roomds(model), partial(measure, tokens))
