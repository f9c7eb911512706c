"""scripts/hw-gate: it passes a good runtime, each phase fails on its fault, and doctor knows it."""

import getpass
import json
import math
import os
import re
import sys
from pathlib import Path

import pytest

from harness import BUILD, ROOT, run
from harness.hw_gate import ONE_THREAD, run_gate
from harness.machine import MIB
from hw_gate import __main__ as hw_gate
from hw_gate import answers, memory, record, report
from hw_gate.daemon import Daemon
from hw_gate.gate import FULL, QUICK, Gate
from hw_gate.report import FAILED, PASSED, SKIPPED, Result


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_quick_run_passes_on_the_cpu(real_model, tmp_path):
    result, text, statuses = run_gate(tmp_path, real_model)
    assert (result.returncode, statuses) == (0, dict.fromkeys(hw_gate.PHASES, PASSED)), text
    assert re.search(r"^libllama +\S", text, re.MULTILINE)
    assert len(re.findall(r"^ +cpu +\d+ +[\d,]+ +[\d,.]+$", text, re.MULTILINE)) == 2
    assert not (tmp_path / "state").exists()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_wrong_positions_fail_the_phases_that_compare_with_the_cpu(real_model, tmp_path):
    only = ["--only=needle", "--only=divergence"]
    result, text, statuses = run_gate(tmp_path, real_model, *only, rope_freq_base=20)
    assert result.returncode == 1
    assert statuses == {"build": PASSED, "needle": FAILED, "divergence": FAILED}, text
    assert re.search(r"found \d of 5 in \d+ tokens, and the CPU [1-5]", text)


def test_nonsense_fails_every_phase_that_reads_an_answer(make_model, tmp_path):
    phases = ["known-answer", "needle", "four-clients"]
    model = make_model("noise", ascii=True, context=1024)
    result, text, statuses = run_gate(tmp_path, model, *(f"--only={name}" for name in phases))
    assert result.returncode == 1
    assert statuses == {"build": PASSED} | dict.fromkeys(phases, FAILED), text
    assert "which shows nothing" in text


def test_a_phase_without_memory_fails_the_gate(tiny_model, tmp_path):
    result, text, statuses = run_gate(tmp_path, tiny_model, "--only=placement", memory_limit="1M")
    assert (result.returncode, statuses["placement"]) == (1, SKIPPED)
    assert "for lack of memory: no room" in text and "gate: FAILED" in text


def test_a_backend_that_does_not_start_skips_the_rest(tiny_model, tmp_path):
    result, text, statuses = run_gate(
        tmp_path, tiny_model, backend="cuda", engine_program="/bin/false"
    )
    assert result.returncode == 1
    assert statuses == dict.fromkeys(hw_gate.PHASES, SKIPPED) | {"build": FAILED}
    assert "backend = cuda cannot be used" in text


@pytest.mark.parametrize(
    "flags", [["--backend", "tpu"], ["--set", "x"], ["--report", "/proc/no/x"]]
)
def test_a_wrong_flag_exits_1_with_one_line(flags, tmp_path):
    result = run([ROOT / "scripts/hw-gate", *flags], check=False, cwd=tmp_path)
    assert result.returncode == 1
    assert re.fullmatch(r"scripts/hw-gate: .*\n", result.stderr)


@pytest.mark.unsanitized
def test_wrong_arithmetic_fails_the_operations(tiny_model, tmp_path):
    double = BUILD / "tests/doubles/wrong_kernel.so"
    engine = tmp_path / "engine"
    engine.write_text(
        f'#!/bin/sh\n[ "$1" = --check-ops ] && export LD_PRELOAD="{double}"\n'
        f'exec "{BUILD}/roomd-engine" "$@"\n'
    )
    engine.chmod(0o755)
    _, text, statuses = run_gate(tmp_path, tiny_model, "--only=backend-ops", engine_program=engine)
    assert statuses["backend-ops"] == FAILED
    assert "3 of 78 cases differ" in text and "softmax, f32, batch 160: wrong" in text


def test_a_crash_in_the_operations_is_placed(tiny_model, tmp_path):
    engine = tmp_path / "engine"
    engine.write_text(
        '#!/bin/sh\n[ "$1" = --check-ops ] && printf "a: right, error 0\\nrope: " && exit 134\n'
        f'exec "{BUILD}/roomd-engine" "$@"\n'
    )
    engine.chmod(0o755)
    _, text, statuses = run_gate(tmp_path, tiny_model, "--only=backend-ops", engine_program=engine)
    assert statuses["backend-ops"] == FAILED and "status 134 at rope" in text


def test_an_interrupted_gate_reports_how_far_it_came(tiny_model, tmp_path):
    engine = tmp_path / "engine"
    engine.write_text(
        '#!/bin/sh\n[ "$1" = --check-ops ] && printf "rope: " && kill $PPID && exec sleep 60\n'
        f'exec "{BUILD}/roomd-engine" "$@"\n'
    )
    engine.chmod(0o755)
    result, text, statuses = run_gate(tmp_path, tiny_model, engine_program=engine)
    assert (result.returncode, statuses["speed"]) == (1, SKIPPED)
    assert "it had reached case 1: rope" in text


@pytest.fixture
def gate(tiny_model, tmp_path):
    gate = Gate(tmp_path, QUICK, dict(ONE_THREAD), BUILD, tiny_model)
    assert gate.subject
    yield gate
    gate.stop()


def alter_answers(monkeypatch, change):
    """Every daemon's answers pass through change(path, body, answer), which may give a status."""
    send = Daemon.send

    def altered(daemon, path, body=None):
        status, answer = send(daemon, path, body)
        return change(path, body, answer) or status, answer

    monkeypatch.setattr(Daemon, "send", altered)


def one_layer_astray(path, _, answer):
    if path.endswith("/load"):
        answer["device_layers"] += 1


def plan_too_low(path, _, answer):
    if path.endswith("/plan"):
        answer["breakdown"]["measured_extra"]["host_bytes"] = answer["host_bytes"] - MIB


def engine_stays(path, _, answer):
    if path == "/budget":
        memory.entry_of(answer)["pid"] = os.getpid()


def refusal_is_a_502(_, __, answer):
    return 502 if "error" in answer else None


def refusal_miscounts(_, __, answer):
    if "error" in answer:
        answer["error"]["required_bytes"] += 1


def answer_ends_early(path, _, answer):
    if "timings" in answer:
        answer["timings"]["predicted_n"] -= 1


def logprobs_are_nan(_, body, answer):
    if body and body.get("logprobs") and body["max_tokens"]:
        answer["choices"][0]["logprobs"]["token_logprobs"][5] = None


@pytest.mark.parametrize(
    ("phase", "fault", "words"),
    [
        ("placement", one_layer_astray, "1 of"),
        pytest.param(
            "plan-against-peak", plan_too_low, "of 1 MiB planned", marks=pytest.mark.unsanitized
        ),
        ("memory-return", engine_stays, "the engine remained"),
        ("refusal", refusal_is_a_502, "got 502"),
        ("refusal", refusal_miscounts, "the refusal is wrong"),
        ("speed", answer_ends_early, "ended early"),
    ],
)
def test_a_phase_passes_until_its_fault_is_planted(gate, monkeypatch, phase, fault, words):
    result = hw_gate.run_phase(gate, phase)
    assert result.status == PASSED, result.text
    monkeypatch.setattr(memory, "RETURN_LIMIT_S", 0.5)
    alter_answers(monkeypatch, fault)
    result = hw_gate.run_phase(gate, phase)
    assert result.status == FAILED and words in result.text


def test_logprobs_that_are_not_numbers_fail(gate, monkeypatch):
    alter_answers(monkeypatch, logprobs_are_nan)
    assert "not numbers" in hw_gate.run_phase(gate, "divergence").text


def test_the_answer_of_another_client_fails(gate, monkeypatch):
    def carry_on(_, body, answer):
        if "choices" in answer:
            answer["choices"][0]["text"] = body["prompt"][:30] + stray

    alter_answers(monkeypatch, carry_on)
    stray = ""
    assert hw_gate.run_phase(gate, "four-clients").status == PASSED
    stray = " violin,"
    assert hw_gate.run_phase(gate, "four-clients").status == FAILED


@pytest.mark.parametrize(("found", "status"), [(5, PASSED), (4, FAILED)])
def test_every_needle_that_the_cpu_finds_is_demanded(gate, monkeypatch, found, status):
    """Even one that the CPU finds by a hair."""
    words = list(answers.NEEDLES.values())
    said = iter(words[:found] + ["nothing"] * (len(words) - found) + words)

    def complete(*_, **__):
        choice = {"text": next(said), "logprobs": {"token_logprobs": [math.log(0.3)]}}
        return {"choices": [choice], "usage": {"prompt_tokens": 1}}

    monkeypatch.setattr(Daemon, "complete", complete)
    result = hw_gate.run_phase(gate, "needle")
    assert result.status == status and f"found {found} of 5" in str(result)


def test_divergence_sees_a_shift_and_other_tokens():
    expected = {"a": math.log(0.5), "b": math.log(0.25)}
    assert answers.kl_divergence(expected, expected) == pytest.approx(0)
    swapped = {"a": math.log(0.25), "b": math.log(0.5)}
    assert answers.kl_divergence(expected, swapped) == pytest.approx(0.25 * math.log(2))
    assert answers.kl_divergence(expected, {"x": math.log(0.9), "y": math.log(0.01)}) > 1


def test_the_report_names_nobody(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", "/srv/people/Jo Doe")
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "1")
    monkeypatch.setenv("LD_PRELOAD", "/media/jdoe/x.so")
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setattr(getpass, "getuser", lambda: "jdoe")
    settings = {"backend": "hip", "environment": "OTHER_KEY=sesame", "kv_type": "q8_0"}
    gate = Gate(tmp_path, QUICK, settings, Path("/data/Ann Lee/build"), Path("/mnt/Bo Ek/m.gguf"))
    text = (
        f"/srv/people/Jo Doe/lib.so, '/mnt/Bo Ek/m.gguf', /data/Ann Lee/build/roomd, {ROOT}/x, "
        f"{tmp_path}/0.conf, /home/other/y.so; jdoe cannot open /dev/kfd with hf_0123456789"
    )
    rendered = report.render(gate, [Result("build", FAILED, text)], "FAILED")
    private = (
        "Jo",
        "Doe",
        "Ann",
        "Bo ",
        "jdoe",
        "other",
        "hf_0",
        "sesame",
        str(ROOT),
        str(tmp_path),
    )
    assert [word for word in private if word in rendered] == []
    for kept in ("lib.so", "m.gguf", "/dev/kfd", "kv_type=q8_0", "GGML_VK_VISIBLE_DEVICES=1"):
        assert kept in rendered


@pytest.mark.parametrize("place", ["state_dir", "XDG_STATE_HOME"])
def test_doctor_warns_when_the_runtime_is_not_the_one_that_passed(tmp_path, place):
    """The second is where a person's gate leaves its record for a doctor of the service."""
    config = tmp_path / "roomd.conf"
    config.write_text(f"backend = cpu\nstate_dir = {tmp_path}/state_dir/roomd\n")
    state = tmp_path / place / "roomd"

    def doctor():
        words = [BUILD / "roomctl", "doctor", "--json", "--config", config]
        env = {"XDG_STATE_HOME": str(tmp_path / "XDG_STATE_HOME")}
        gate.checkup = json.loads(run(words, check=False, env=env).stdout)
        return {finding["check"]: finding for finding in gate.checkup["findings"]}.get("validated")

    def conclude(last_status):
        results = [Result(name, PASSED, "") for name in hw_gate.PHASES]
        results[-1].status = last_status
        return hw_gate.conclude(gate, results, state)

    gate = Gate(tmp_path, FULL, {}, device={"backend": "cpu"})
    assert doctor() is None
    assert conclude(SKIPPED) == "FAILED" and doctor() is None
    assert conclude(PASSED) == "passed" and doctor()["status"] == "ok"
    assert conclude(SKIPPED) == "FAILED" and doctor()["status"] == "ok"
    assert conclude(FAILED) == "FAILED" and doctor() is None

    running = gate.checkup["versions"]
    record.write(state, "cpu", running | {"libllama": "0.0.1"})
    conclude(FAILED)
    finding = doctor()
    assert finding["status"] == "problem" and "hw-gate" in finding["fix"]
    assert finding["message"].endswith(f"libllama is {running['libllama']}, and was 0.0.1")
    for unknown in (json.dumps({"version": 2, "versions": {}}), '{"version": 1, "ver'):
        record.path_of(state, "cpu").write_text(unknown)
        assert doctor() is None


def test_the_gate_needs_only_the_standard_library():
    run(
        [sys.executable, "-S", "-B", "-m", "hw_gate", "--help"],
        env={"PYTHONPATH": str(ROOT / "scripts")},
    )
