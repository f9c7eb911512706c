"""A 100K conversation with a short unrelated request between its turns; then its save and restore,
through page cache. The file takes 11 GiB."""

import re
import statistics
from functools import partial

import harness
from bench.case import BASELINE, Case
from bench.workloads.prefill import prompt
from bench.workloads.swap import ask
from harness import room

TURNS = 3
NEW_TOKENS = 256


def logged_ms(server, verb):
    return float(re.findall(rf"{verb} .* in ([\d.]+) ms", server.log)[-1])


def measure_unload(server, history):
    server.post("/models/bench/unload").expect()
    room.load(server, "bench").expect()
    first_ms, prefilled = ask(server, history + prompt(9, NEW_TOKENS))
    figures = {
        "save, ms": logged_ms(server, "saved a"),
        "restore, ms": logged_ms(server, "restored"),
        "first token with the restore, ms": first_ms,
        "prefilled after the restore": prefilled,
    }
    return figures


def measure(tokens, server):
    history = prompt(0, tokens)
    opening_ms, _ = ask(server, history)
    turns = []
    for turn in range(1, TURNS + 1):
        ask(server, prompt(-100 * turn, 40))
        history += prompt(turn, NEW_TOKENS)
        turns.append(ask(server, history))
    figures = {
        "first token of the opening, ms": opening_ms,
        "first token of a turn, ms": statistics.median(ms for ms, _ in turns),
        f"most prefilled in a turn of {NEW_TOKENS}": max(count for _, count in turns),
    }
    return figures | (measure_unload(server, history) if isinstance(server, harness.Roomd) else {})


def cases(setup):
    if not setup.device and not setup.quick:
        return  # hours, on a CPU
    tokens = 512 if setup.quick else 100_000
    context = tokens + 1536
    model = setup.chosen_model or setup.shaped_model("0.6b", context=131072)
    servers = {
        BASELINE: setup.llama_server(model, ctx_size=context),
        f"{BASELINE} --no-cache-idle-slots --cache-ram 0": setup.llama_server(
            model, ctx_size=context, no_cache_idle_slots=True, cache_ram=0
        ),
        "roomd": setup.roomd(model, context=context, save_timeout=120),
    }
    yield Case(f"a conversation of {tokens}", servers, partial(measure, tokens))
