"""A prediction head drafts with no setting, is planned with its model, and changes no answer."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.driver import FORKED, Driver
from harness.facts import vary
from harness.room import plan
from test_engine_process import MIB, buffer_bytes
from test_serving_cache import EXACT, cached, complete, text
from test_speculation import Trial

# The noise of a draw decides among 26 letters: a lookup cannot guess that, but a head can.
NOISY = {"temperature": 8, "top_k": 26, "top_p": 1, "min_p": 0}
HYBRID = {"kind": "hybrid", "layers": 8, "mtp": 1}
GEMMA = {"kind": "gemma4", "layers": 8}


def listed(server):
    return [model["id"] for model in server.get("/v1/models").expect()["data"]]


@pytest.fixture(scope="module")
def files(make_model):
    """For each place of a head: the model's id, and its files."""
    return {
        "inside": [make_model("inside", **HYBRID)],
        "beside": [
            make_model("beside", only="trunk", **HYBRID),
            make_model("mtp-beside", only="head", **HYBRID),
        ],
        "gemma": [
            make_model("gemma", **GEMMA),
            make_model("gemma-assistant", only="head", **GEMMA),
        ],
    }


@pytest.mark.parametrize(
    ("name", "layout"),
    [("inside", "unified"), ("inside", "split"), ("beside", "unified"), ("gemma", "split")],
)
def test_a_head_drafts_and_changes_no_answer(roomd, files, name, layout):
    server = roomd(*files[name], kv_layout=layout, **EXACT)
    assert listed(server) == [name]
    # The layout alone moves Gemma's figures past the tolerance, so both servers have the same.
    trial = Trial(name, server, roomd(*files[name], kv_layout=layout, speculation="off", **EXACT))
    for seed in trial.rounds():
        with ThreadPoolExecutor(3) as pool:
            asked = [
                pool.submit(trial.ask, text(seed + length, 50), length, seed=seed, **NOISY)
                for length in (30, 45, 60)
            ]
        prompt = text(seed + 60, 50) + [each.result() for each in asked][-1]["choices"][0]["text"]
        assert cached(trial.ask(prompt + "12", 30)) >= 40
    assert "prediction head" not in server.log


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["inside", "beside", "gemma"])
def test_the_plan_has_its_buffers_to_the_byte_and_covers_the_peak(files, name):
    paths = dict(zip(("path", "head_path"), files[name], strict=False))
    with Driver(prefix=FORKED, head=1, max_draft=63, **paths) as engine:
        step, basic = engine.expect("planned")["steps"]
        held_bytes = engine.send("load 512").expect("ready")["buffers"]["host"]
        engine.send("generate 100").expect("done")
        peak_bytes = engine.send("stop").expect("exited")["peak_rss_bytes"]
    assert step["weights"]["host"] > basic["weights"]["host"]
    assert (step["kv"]["host"] == basic["kv"]["host"]) == (name == "gemma")
    assert buffer_bytes(step) == held_bytes
    assert 0 < peak_bytes <= step["total"]["host"] <= peak_bytes * 1.05 + 256 * MIB


@pytest.mark.parametrize("name", ["inside", "beside"])
def test_a_model_that_has_no_room_for_its_head_runs_without(roomd, files, name):
    planned = plan(roomd(*files[name]), name)
    assert planned["shape"]["head"]
    limit_bytes = planned["required_bytes"] - 1
    server = roomd(*files[name], memory_limit=limit_bytes)
    shape = plan(server, name)["shape"]
    assert not shape["head"]
    assert "and its prediction head" in shape["reason"]
    assert complete(server, name, "AB", 4)["usage"]["completion_tokens"] == 4


def test_a_head_that_does_not_fit_the_model_is_left_alone(roomd, files, make_model):
    other = make_model("other", kind="hybrid", layers=8, width=128)
    server = roomd(other, files["beside"][1], files["gemma"][1])
    assert listed(server) == ["other"]
    assert not plan(server, "other")["shape"]["head"]


def test_a_head_that_arrives_later_in_a_folder_of_its_own_is_found(roomd, files):
    model, head = files["beside"]
    server = roomd(model)
    assert not plan(server, "beside")["shape"]["head"]
    (server.models_dir / "MTP").mkdir()
    shutil.copy(head, server.models_dir / "MTP/beside-MTP-Q8_0.gguf")
    assert plan(server, "beside")["shape"]["head"]
    assert listed(server) == ["beside"]


def test_a_whole_model_may_have_mtp_in_its_name(roomd, make_model):
    server = roomd(make_model("whole-MTP", **HYBRID))
    assert plan(server, "whole-MTP")["shape"]["head"]


@pytest.mark.parametrize(("prefix", "kind"), [("eagle3-", "eagle3"), ("m-DSpark-", "dflash")])
def test_a_head_of_another_kind_is_no_model(roomd, tiny_model, tmp_path, prefix, kind):
    head = vary(tiny_model, tmp_path / f"{prefix}Q8_0.gguf", {"general.architecture": kind})
    server = roomd(tiny_model, head, config=f"[model odd]\npath = {head}\n")
    assert listed(server) == ["tiny"]
    assert head.stem not in server.get("/v1/models/none").text
    assert not plan(server, "tiny")["shape"]["head"]
    error = server.post("/v1/completions", {"model": "odd", "prompt": "Hi"}).expect(422)["error"]
    assert "a draft head of a kind that roomd cannot use" in error["message"]


def test_a_head_under_another_name_is_refused_as_one(roomd, files):
    server = roomd(config=f"[model odd]\npath = {files['beside'][1]}\n")
    answer = server.post("/v1/completions", {"model": "odd", "prompt": "Hi"})
    assert "is a prediction head, not a model" in answer.json["error"]["message"]
