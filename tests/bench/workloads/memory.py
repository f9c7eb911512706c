"""The plan against the real peak, with every slot in use and the context full.

The host peak is the kernel's high-water mark of the engine. The device peak is the rise in the
whole device's use, so nothing else may use the GPU meanwhile."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.case import Case
from bench.load import stream_all
from harness import room

MIB = 1 << 20
ANSWER_TOKENS = 24
# What a plan sets aside for these runtimes is a margin, since they are not measured on the target.
RUNTIME_ALLOWANCE_MIB = {"hip": 560 + 352, "vulkan": 48 + 352}


def device_used_bytes(server):
    terms = room.budget(server)["terms"]
    return sum(terms[pool].get("used_bytes", 0) for pool in ("gtt", "vram"))


def watch_device(server, done):
    peak_bytes = 0
    while not done.wait(0.02):
        peak_bytes = max(peak_bytes, device_used_bytes(server))
    return peak_bytes


def fill(server, requests, tokens):
    """Different prompts, so that nothing is shared, and the costliest sampling."""
    bodies = [
        {
            "prompt": random.Random(tokens + i).choices(range(300, 500), k=tokens - ANSWER_TOKENS),
            "max_tokens": ANSWER_TOKENS,
            "ignore_eos": True,
            "top_k": 0,
            "logprobs": 5,
            "presence_penalty": 0.5,
        }
        for i in range(requests)
    ]
    stream_all(server, "/v1/completions", bodies)


def measure(context, parallel, split, server):
    before_bytes = device_used_bytes(server)
    done = threading.Event()
    with ThreadPoolExecutor() as pool:
        watcher = pool.submit(watch_device, server, done)
        try:
            fill(server, parallel + 1, context if split else context // parallel)
            fill(server, 1, context)
            time.sleep(0.1)
        finally:
            done.set()
    entry = room.model(server, "bench")
    assert not room.events(server, "plan_raised"), "the plan was under the peak"
    peaks = {"host": entry["peak_host_bytes"]}
    if entry["device_bytes"]:
        peaks["device"] = watcher.result() - before_bytes
    figures = {}
    for side, peak_bytes in peaks.items():
        figures[f"{side} plan MiB"] = entry[f"{side}_bytes"] / MIB
        figures[f"{side} peak MiB"] = peak_bytes / MIB
    total_bytes = sum(peaks.values())
    figures["plan over peak MiB"] = (entry["required_bytes"] - total_bytes) / MIB
    figures["5% + 256 MiB"] = 0.05 * total_bytes / MIB + 256
    allowed_mib = figures["5% + 256 MiB"] + RUNTIME_ALLOWANCE_MIB.get(entry["backend"], 0)
    assert figures["plan over peak MiB"] <= allowed_mib, f"the plan is too high: {figures}"
    return figures


def cases(setup):
    model = setup.model()
    context = 1024 if setup.quick else 16384 if setup.device else 4096
    shapes = [(model, context, 4, "unified"), (model, context // 4, 4, "split")]
    if setup.device and not setup.chosen_model:
        shapes += [(model, 2048, 16, "split"), (setup.shaped_model("0.6b"), 32768, 4, "unified")]
    for path, tokens, parallel, layout in shapes:
        yield Case(
            f"{path.stem}, context {tokens}, {parallel} slots, {layout}",
            {"roomd": setup.roomd(path, context=tokens, parallel=parallel, kv_layout=layout)},
            partial(measure, tokens, parallel, layout == "split"),
        )
