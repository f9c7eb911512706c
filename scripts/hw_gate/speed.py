"""Prefill and decode speed, by backend and micro-batch size. It is reported, not judged."""

from . import prompts
from .daemon import Daemon, Failed, require
from .gate import Gate

GPU_BACKENDS = ("hip", "vulkan", "cuda")


def measure(gate: Gate, daemon: Daemon) -> tuple[float, float]:
    """Tokens a second. On a GPU, a first pass of the same shape loads and compiles the kernels."""
    on_cpu = daemon.budget()["device"]["backend"] == "cpu"
    for seed in range(1 if on_cpu else 2):
        lines = prompts.filler(daemon, gate.sizes.speed_prompt_tokens, seed=20 + seed)
        timings = daemon.complete(" ".join(lines), gate.sizes.speed_answer_tokens, ignore_eos=True)[
            "timings"
        ]
    require(timings["predicted_n"] == gate.sizes.speed_answer_tokens, "an answer ended early")
    return timings["prompt_per_second"], timings["predicted_per_second"]


def rows_of(gate: Gate, backend: str, sizes: tuple[int, ...]) -> list[str]:
    rows = []
    for size in sizes:
        settings = {
            "ubatch_size": size,
            "batch_size": max(gate.sizes.micro_batches),
            "speculation": "off",
        }
        with gate.start(backend=backend, **settings) as daemon:
            name = daemon.budget()["device"]["name"]
            require(
                backend == gate.device["backend"] or "llvmpipe" not in name, f"{name} is not a GPU"
            )
            prefill, decode = measure(gate, daemon)
        rows.append(f"{backend:<8}{size:>12}{prefill:>10,.0f}{decode:>9,.1f}")
        gate.progress += rows[-1] + "\n"
    return rows


def speed(gate: Gate) -> str:
    subject, sizes = gate.device["backend"], gate.sizes.micro_batches
    rows = [
        f"tokens a second, for a prompt of about {gate.sizes.speed_prompt_tokens} "
        f"and an answer of {gate.sizes.speed_answer_tokens}",
        f"{'backend':<8}{'micro-batch':>12}{'prefill':>10}{'decode':>9}",
        *rows_of(gate, subject, sizes),
    ]
    if subject == "cpu":
        return "\n".join(rows)
    hazards = {finding["check"]: finding["message"] for finding in gate.checkup["findings"]}
    # The others are only for comparison, so their faults do not fail the gate.
    for backend in (name for name in (*GPU_BACKENDS, "cpu") if name != subject):
        try:
            require(backend != "hip" or "hip_kernel" not in hazards, hazards.get("hip_kernel", ""))
            rows += rows_of(gate, backend, sizes[1:2] if backend == "cpu" else sizes)
        except Failed as problem:
            rows.append(
                f"{backend:<8}not measured: {str(problem).rpartition('cannot be used: ')[2]}"
            )
    return "\n".join(rows)
