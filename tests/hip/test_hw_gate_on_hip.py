"""scripts/hw-gate on the made-up GPU. ggml's CPU backend does its arithmetic, so the phases that
compare numbers show only that HIP takes the work. The phases on memory read the driver's count."""

import json
import re

import pytest

from harness import BUILD, run
from harness.hw_gate import run_gate
from harness.machine import MIB
from hw_gate import __main__ as hw_gate
from hw_gate import memory, record
from hw_gate.gate import QUICK, Gate
from hw_gate.report import FAILED, PASSED


def test_the_phases_on_the_device_pass(host, moe_model, tmp_path):
    phases = ["backend-ops", "placement", "plan-against-peak", "memory-return", "refusal", "speed"]
    only = [f"--only={name}" for name in phases]
    result, text, statuses = run_gate(
        tmp_path, moe_model, *only, env=host.env, backend="auto", probe_root=host
    )
    assert (result.returncode, statuses) == (0, dict.fromkeys(["build", *phases], PASSED)), text
    assert re.search(r"^backend +hip: .*\n^device .*gfx1151", text, re.MULTILINE)
    assert re.search(r"^rocm +\d+\.\d+\.\d+$", text, re.MULTILINE)
    assert "bound by gtt" in text and "cuda    not measured" in text


@pytest.mark.parametrize(
    ("phase", "words"),
    [("memory-return", "on the GPU remained"), ("plan-against-peak", "device peak 2,")],
)
def test_memory_that_only_the_driver_counts_fails(
    host, moe_model, tmp_path, monkeypatch, phase, words
):
    for name, value in host.env.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(memory, "RETURN_LIMIT_S", 1)
    idle_level_bytes = memory.idle_level_bytes

    def leak_after_the_baseline(daemon):
        level = idle_level_bytes(daemon)
        host.gpu.set(gtt_used=2048 * MIB)
        return level

    monkeypatch.setattr(memory, "idle_level_bytes", leak_after_the_baseline)
    gate = Gate(tmp_path, QUICK, {"backend": "hip", "probe_root": host}, BUILD, moe_model)
    try:
        result = hw_gate.run_phase(gate, phase)
    finally:
        gate.stop()
    assert result.status == FAILED and words in result.text


def test_doctor_notices_another_rocm(host, tmp_path):
    def doctor():
        env = host.env | {"XDG_STATE_HOME": str(tmp_path)}
        words = [BUILD / "roomctl", "doctor", "--json", "--probe-root", host]
        checkup = json.loads(run(words, check=False, env=env).stdout)
        return checkup["versions"], {each["check"]: each for each in checkup["findings"]}[
            "validated"
        ]

    versions, finding = doctor()
    assert finding["status"] == "note"
    record.write(tmp_path / "roomd", "hip", versions)
    assert doctor()[1]["status"] == "ok"
    record.write(tmp_path / "roomd", "hip", versions | {"rocm": "6.4.1"})
    _, finding = doctor()
    assert finding["status"] == "problem"
    assert finding["message"].endswith(f"rocm is {versions['rocm']}, and was 6.4.1")
