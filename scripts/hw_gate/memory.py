"""The phases that judge where the memory goes, and whether it comes back."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from . import prompts
from .daemon import MODEL, Daemon, Json, NoRoom, require
from .gate import Gate

MIB = 1 << 20
RETURN_LIMIT_S = 5  # what roomd waits by default, as release_timeout
RETURN_SLACK_BYTES = 64 * MIB  # a desktop shares the GPU
SAMPLE_S = 0.1
STREAMS = 4


def mib(size_bytes: int) -> str:
    return f"{size_bytes / MIB:,.0f} MiB"


def entry_of(budget: Json) -> Json:
    models: list[Json] = budget["models"]
    return next(entry for entry in models if entry["id"] == MODEL)


def device_used_bytes(budget: Json) -> int:
    """By the driver's count, so it includes what the engine does not know that it holds."""
    if budget["device"]["backend"] == "cpu":
        return 0
    terms = [budget["terms"][name] for name in ("gtt", "vram")]
    require(any(term["state"] == "ok" for term in terms), "no counter of the GPU can be read")
    return sum(term["used_bytes"] for term in terms if term["state"] == "ok")


def idle_level_bytes(daemon: Daemon) -> int:
    """Unloads the model, and returns the GPU's use once that has stopped falling."""
    daemon.unload()
    level = device_used_bytes(daemon.budget())
    for _ in range(int(RETURN_LIMIT_S / SAMPLE_S)):
        time.sleep(3 * SAMPLE_S)
        before, level = level, device_used_bytes(daemon.budget())
        if level >= before:
            break
    return level


def placement(gate: Gate) -> str:
    entry = gate.subject.load()
    summary = f"{entry['device_layers']} of {entry['layers']} layers on the GPU"
    expected = 0 if gate.device["backend"] == "cpu" else entry["layers"]
    require(entry["device_layers"] == expected, summary)
    return summary


def plan_against_peak(gate: Gate) -> str:
    """Four streams fill most of the context, in an engine that has done nothing else."""
    daemon = gate.subject
    tokens = gate.sizes.needle_tokens // STREAMS
    texts = [" ".join(prompts.filler(daemon, tokens, seed=10 + n)) for n in range(STREAMS)]
    idle_bytes = idle_level_bytes(daemon)
    plan = daemon.plan()
    highest_bytes = idle_bytes
    with ThreadPoolExecutor(STREAMS) as pool:
        answers = [pool.submit(daemon.complete, text, 16, ignore_eos=True) for text in texts]
        while wait(answers, SAMPLE_S).not_done:
            highest_bytes = max(highest_bytes, device_used_bytes(daemon.budget()))
    for answer in answers:
        answer.result()
    budget = daemon.budget()
    entry = entry_of(budget)
    rise_bytes = max(highest_bytes, device_used_bytes(budget)) - idle_bytes
    peaks = {
        "device": max(entry["peak_device_bytes"], rise_bytes),
        "host": entry["peak_host_bytes"],
    }
    # roomd raises a plan that a peak has passed. The dry run's own figure is what is judged.
    raised = plan["breakdown"]["measured_extra"]
    plans = {side: plan[f"{side}_bytes"] - raised[f"{side}_bytes"] for side in peaks}
    summary = "; ".join(
        f"{side} peak {mib(peaks[side])} of {mib(plans[side])} planned" for side in peaks
    )
    require(all(peaks[side] <= plans[side] for side in peaks), summary)
    require(sum(peaks.values()), "no peak was measured")
    return summary


def memory_return(gate: Gate) -> str:
    """The kernel frees host memory when a process ends, but a GPU's driver may take longer."""
    daemon = gate.subject
    idle_bytes = idle_level_bytes(daemon)
    daemon.complete("Hello", 4)
    loaded = daemon.budget()
    engine = Path(f"/proc/{entry_of(loaded)['pid']}")
    taken_bytes = device_used_bytes(loaded) - idle_bytes
    on_gpu = gate.device["backend"] != "cpu"
    require(taken_bytes > 0 or not on_gpu, "the GPU's counters did not rise with the load")
    started = time.monotonic()
    daemon.unload()
    while True:
        budget = daemon.budget()
        waited_s = time.monotonic() - started
        kept_bytes = device_used_bytes(budget) - idle_bytes
        if kept_bytes <= min(RETURN_SLACK_BYTES, taken_bytes // 4) and not engine.exists():
            break
        left = (
            f"{mib(kept_bytes)} of {mib(taken_bytes)} on the GPU"
            if kept_bytes > 0
            else "the engine"
        )
        require(waited_s < RETURN_LIMIT_S, f"{left} remained after {waited_s:.1f} s")
        time.sleep(SAMPLE_S / 5)
    what = f"{mib(taken_bytes)} of the GPU's came back" if on_gpu else "the engine ended"
    summary = f"{what} in {waited_s:.2f} s"
    require(waited_s < RETURN_LIMIT_S, f"{summary}, and roomd waits {RETURN_LIMIT_S} s")
    before, after = (each["terms"]["host"].get("available_bytes", 0) for each in (loaded, budget))
    return f"{summary}; MemAvailable changed by {mib(after - before)}"


def refusal(gate: Gate) -> str:
    """A reserve as large as the pool leaves no room by the live counters, and takes no memory."""
    gate.subject.plan()
    terms = gate.subject.budget()["terms"]
    pool = gate.device["pool"] if gate.device["backend"] != "cpu" else None
    term, setting = (pool, "gpu_reserve") if pool in ("gtt", "vram") else ("host", "host_reserve")
    require(terms[term]["state"] == "ok", f"the {term} counter cannot be read")
    body = {"model": MODEL, "prompt": "Hello", "max_tokens": 1}
    with gate.start(**{setting: terms[term]["total_bytes"]}) as full:
        status, answer = full.send("/v1/completions", body)
        state = entry_of(full.budget())["state"]
    error = answer.get("error", {})
    require(
        (status, error.get("code")) == (503, "no_room"),
        f"with no room, a request got {status} {error.get('message', '')}",
    )
    over_bytes = error["required_bytes"] - error["headroom_bytes"] - error["evictable_bytes"]
    right = error["message"].startswith(f"no room: {over_bytes} bytes over budget")
    require(right and error["bound_by"] == term, f"the refusal is wrong: {error['message']}")
    require(state == "unloaded", f"the refused model is {state}")
    try:
        gate.subject.call("/v1/completions", body)
    except NoRoom as problem:
        raise NoRoom(f"the request after the refusal: {problem}") from problem
    return f"503 no_room, bound by {term}; with room, the same request works"
