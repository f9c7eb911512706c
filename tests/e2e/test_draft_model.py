"""A draft model is planned, loaded and refused with its target, and changes no answer."""

import shutil
import struct

import pytest

from harness.driver import FORKED, Driver
from test_engine_process import MIB, buffer_bytes, plan
from test_serving_cache import EXACT, complete, text
from test_speculation import RUNS, Trial

HI = {"model": "tiny", "prompt": "Hi", "max_tokens": 2}
UNUSED_TOKEN = 5


def drafted_by(draft, target="tiny"):
    return f"[model {target}]\ndraft_model = {draft}\n"


def padded(make_model, name, **options):
    """A model with 8 unused tokens after the usual 512."""
    path = make_model(name, vocab=520, **options)
    content, key = bytearray(path.read_bytes()), b"tokenizer.ggml.token_type"
    types_at = content.index(key) + len(key) + struct.calcsize("<IIQ")
    struct.pack_into("<8i", content, types_at + 4 * 512, *[UNUSED_TOKEN] * 8)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("kind", ["dense", "swa", "hybrid"])
def test_a_draft_model_changes_no_answer(roomd, make_model, kind):
    target, draft = make_model(kind, kind=kind, layers=6), make_model("small", kind=kind)
    server = roomd(target, draft, config=drafted_by("small", kind), ubatch_size=32, **EXACT)
    trial = Trial(kind, server, roomd(target, speculation="off", **EXACT))
    # The noise of a draw decides among 26 letters: a lookup cannot guess that, but a model can.
    noisy = {"temperature": 30, "top_k": 26, "top_p": 1, "min_p": 0}
    for seed in trial.rounds():
        prompt = text(seed, 70)
        prompt += trial.ask(prompt, 60, seed=seed, **noisy)["choices"][0]["text"]
    trial.ask(prompt[:-5], 20)
    trial.ask(text(0, 20), 60, n=2, seed=1, **RUNS)
    assert "without the draft model" not in server.log


@pytest.mark.parametrize("kind", ["dense", "swa", "hybrid"])
def test_a_model_that_drafts_for_itself_is_always_right(roomd, make_model, kind):
    model = make_model(kind, kind=kind)
    server = roomd(model, config=drafted_by(model, kind), **EXACT)
    noisy = {"temperature": 1, "logit_bias": {}, "ignore_eos": True, "repeat_penalty": 10}
    timings = complete(server, kind, text(1, 70), 40, seed=1, **noisy)["timings"]
    assert timings["draft_n"] >= 3
    assert timings["draft_n_accepted"] >= timings["draft_n"] - 1  # the last may end the answer


@pytest.mark.parametrize("kind", ["dense", "swa", "hybrid"])
def test_it_drafts_for_answers_that_run_together(roomd, make_model, kind):
    model = make_model(kind, kind=kind)
    server = roomd(model, config=drafted_by(model, kind), **EXACT)
    noisy = {"temperature": 1, "logit_bias": {}, "ignore_eos": True, "repeat_penalty": 10}
    prompts = [text(seed, 20) for seed in range(4)]
    timings = complete(server, kind, prompts, 18, seed=1, **noisy)["timings"]
    assert timings["draft_n"] > 18  # more than one answer has tokens
    assert timings["draft_n_accepted"] >= timings["draft_n"] - len(prompts)


@pytest.mark.parametrize("larger", ["tiny", "small"])
def test_vocabularies_may_differ_in_padding(roomd, make_model, larger):
    models = [padded(make_model, n) if n == larger else make_model(n) for n in ("tiny", "small")]
    server = roomd(*models, config=drafted_by("small"))
    last = 519 if larger == "tiny" else 511
    answer = complete(server, "tiny", [last, 65], 30, logit_bias={last: 5}, ignore_eos=True)
    assert answer["timings"]["draft_n"]
    assert "without the draft model" not in server.log


@pytest.mark.unsanitized
def test_the_plan_counts_it_and_covers_the_peak(make_model, tiny_model):
    draft = make_model("draft", width=512, layers=8)
    (alone,) = plan(tiny_model, max_draft=31)
    with Driver(prefix=FORKED, path=tiny_model, draft_path=draft, max_draft=31) as engine:
        (step,) = engine.expect("planned")["steps"]
        held_bytes = engine.send("load 512").expect("ready")["buffers"]["host"]
        engine.send("generate 400").expect("done")
        peak_bytes = engine.send("stop").expect("exited")["peak_rss_bytes"]
    added_bytes = step["weights"]["host"] - alone["weights"]["host"]
    assert added_bytes == pytest.approx(draft.stat().st_size, rel=0.02)
    assert step["kv"]["host"] > alone["kv"]["host"]
    assert buffer_bytes(step) == held_bytes
    assert 0 < peak_bytes <= step["total"]["host"] <= peak_bytes * 1.05 + 256 * MIB


def test_a_new_draft_file_is_planned_again(roomd, make_model, tiny_model, tmp_path):
    draft = shutil.copy(tiny_model, tmp_path / "draft.gguf")
    server = roomd(tiny_model, config=drafted_by(draft), context=131072)
    before_bytes = server.get("/models/tiny/plan").expect()["required_bytes"]
    shutil.copy(make_model("larger", layers=8), draft)
    assert server.get("/models/tiny/plan").expect()["required_bytes"] > before_bytes


@pytest.mark.parametrize(
    ("draft", "words"),
    [
        ("other", "another vocabulary"),
        ("absent", "'absent' does not exist"),
        ("ext", "is an external engine"),
        ("absent.gguf", "/absent.gguf"),
    ],
)
def test_an_unfit_draft_model_is_named(roomd, make_model, tiny_model, draft, words):
    config = drafted_by(draft) + "\n[model ext]\ncommand = x ${PORT}\nhost_bytes = 1M"
    server = roomd(tiny_model, make_model("other", vocab=600), config=config)
    message = server.post("/v1/completions", HI).json["error"]["message"]
    assert "draft_model" in message
    assert words in message


def test_speculation_off_ignores_it(roomd, tiny_model):
    server = roomd(tiny_model, config=drafted_by("absent"), speculation="off")
    server.post("/v1/completions", HI).expect()
