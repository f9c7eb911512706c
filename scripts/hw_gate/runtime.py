"""The phases that need no answer from a model: the build, and the backend's operations."""

import json
import os
import re
import subprocess
import sys

from .daemon import Failed, require
from .gate import ROOT, Gate

OPS_S = 1800
DOCTOR_S = 600


def make(gate: Gate, *targets: str) -> None:
    """Its output goes to the terminal, since a first HIP build takes minutes."""
    words = ["make", f"-j{os.cpu_count()}", *targets]
    if gate.settings["backend"] == "hip" and "LLAMA_PREFIX" not in os.environ:
        words.append("HIP=yes")
    status = subprocess.run(words, cwd=ROOT, stdout=sys.stderr).returncode
    require(status == 0, f"`make {' '.join(targets)}` exited with {status}")


def find_starter(gate: Gate) -> None:
    found = subprocess.run(
        ["scripts/get-model", "starter"], cwd=ROOT, stdout=subprocess.PIPE, text=True
    )
    require(found.returncode == 0, "no starter model could be had; name one with --model")
    folder = ROOT / os.environ.get("MODELS_DIR", "models")
    name = found.stdout.strip()
    gate.model = min(
        path
        for path in folder.glob("*.gguf")
        if re.fullmatch(re.escape(name) + r"(-\d{5}-of-\d{5})?", path.stem)
    )


def build(gate: Gate) -> str:
    built = "built" if gate.build is None else "was built beforehand"
    if gate.build is None:
        make(gate, "setup")
        make(gate, "all", "BUILD=build")
        gate.build = ROOT / "build"
    if gate.model is None:
        find_starter(gate)
    doctor = subprocess.run(
        [gate.program("roomctl"), "doctor", "--json", "--config", gate.config()],
        capture_output=True,
        text=True,
        timeout=DOCTOR_S,
    )
    require(doctor.stdout, f"roomctl doctor failed: {doctor.stderr.strip()}")
    gate.checkup = json.loads(doctor.stdout)
    device = gate.subject.budget()["device"]
    fell_back = device["backend"] == "cpu" and gate.settings["backend"] == "auto" and device["pci"]
    require(not fell_back, f"no backend can use the GPU: {device['reason']}")
    version = subprocess.run([gate.program("roomd"), "--version"], capture_output=True, text=True)
    return f"{version.stdout.strip()} {built}, and starts on {device['backend']}"


def backend_ops(gate: Gate) -> str:
    backend = gate.device["backend"]
    address = [gate.device["pci"]] if gate.settings.get("gpu") and backend != "cpu" else []
    # As roomd starts an engine.
    environment = os.environ | {"GGML_NO_BACKTRACE": "1"}
    environment.pop("GGML_CUDA_ENABLE_UNIFIED_MEMORY", None)
    engine = str(gate.settings.get("engine_program") or gate.program("roomd-engine"))
    listing = gate.folder / "operations.txt"
    try:
        with listing.open("w") as output:
            run = subprocess.run(
                [engine, "--check-ops", backend, *address],
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
                timeout=OPS_S,
                env=environment,
            )
    except subprocess.TimeoutExpired:
        run = None
    finally:
        lines = listing.read_text(errors="replace").splitlines()
        gate.progress = f"it had reached case {len(lines)}: {''.join(lines[-1:])}"
    if run is None:
        raise Failed(f"the check hung for {OPS_S} s; {gate.progress}")
    errors = [float(line.rpartition(" ")[2]) for line in lines if ": right, error " in line]
    wrong = [line for line in lines if ": wrong, " in line]
    lacking = [line.partition(":")[0] for line in lines if line.endswith(": unsupported")]
    if wrong:
        raise Failed(
            f"{len(wrong)} of {len(lines)} cases differ from the CPU\n" + "\n".join(wrong[:8])
        )
    if run.returncode or not errors:
        where = f" at {lines[-1].partition(':')[0]}" if lines else ""
        raise Failed(
            f"the check ended with status {run.returncode}{where}\n"
            + "\n".join(run.stderr.splitlines()[-4:])
        )
    other = "its plainest code" if backend == "cpu" else "the CPU"
    summary = (
        f"{len(errors)} cases agree with {other}; the largest squared error is {max(errors):.1e}"
    )
    return summary + "".join(f"\nnot supported here: {name}" for name in lacking)
