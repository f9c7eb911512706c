"""LoRA adapters: their effect, their plan, their keys, and files that cannot be one."""

import pytest

from harness import BUILD, room, run
from harness.adapters import write_adapter
from harness.media import ask, cached, peak_bytes, scores, send, user

QUESTION = user("Tell me about it. " * 30)


def section(name, model, *adapters):
    return f"[model {name}]\npath = {model}\n" + "".join(f"lora = {a}\n" for a in adapters)


@pytest.fixture
def two(tmp_path):
    return [write_adapter(tmp_path / f"style {seed}.gguf", seed) for seed in (1, 2)]


def test_adapters_and_scales_agree_with_llama_server(roomd, llama_server, tiny_model, two):
    server = roomd(tiny_model, config=section("tuned", tiny_model, two[0], f"{two[1]}:0.5"))
    peer = llama_server(tiny_model, lora_scaled=f"{two[0]}:1,{two[1]}:0.5")
    tuned = scores(ask(server, QUESTION, model="tuned"))
    assert tuned == pytest.approx(scores(ask(peer, QUESTION)), abs=0.01)
    assert tuned != pytest.approx(scores(ask(server, QUESTION, model="tiny")), abs=0.01)


def test_only_the_same_adapters_share_an_engine_or_a_saved_conversation(roomd, tiny_model, two):
    lists = {"first": two[0], "same": f"{two[0]} 1.0", "weaker": f"{two[0]}:.5", "other": two[1]}
    config = "".join(section(name, tiny_model, adapter) for name, adapter in lists.items())
    server = roomd(tiny_model, config=config)
    ask(server, QUESTION, model="first")
    assert room.loaded(server) == {"first", "same"}
    server.post("/models/first/unload").expect()
    for name in ("tiny", "weaker", "other"):
        assert cached(ask(server, QUESTION, model=name)) == 0
    assert cached(ask(server, QUESTION, model="same")) > 256
    write_adapter(two[0], 3)
    assert cached(ask(server, QUESTION, model="same")) == 0


@pytest.mark.unsanitized
def test_the_plan_covers_an_adapter(roomd, tiny_model, tmp_path):
    large = write_adapter(tmp_path / "large.gguf", rank=1 << 18)
    server = roomd(tiny_model, config=section("tuned", tiny_model, large), ubatch_size=32)
    plain, tuned = (room.plan(server, name)["required_bytes"] for name in ("tiny", "tuned"))
    assert tuned - plain >= large.stat().st_size > plain
    ask(server, user("Hello"), model="tuned")
    assert peak_bytes(room.model(server, "tuned")["pid"]) < tuned


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ({"architecture": "gemma3"}, "is for a gemma3 model"),
        ({"width": 32}, "another size"),
        ({"target": "attn_none"}, "not an adapter for this model"),
        (None, "not a LoRA adapter"),
    ],
)
def test_a_wrong_adapter_is_named(roomd, tiny_model, tmp_path, flaw, words):
    path = write_adapter(tmp_path / "wrong.gguf", **flaw) if flaw else tiny_model
    server = roomd(config=section("tuned", tiny_model, path))
    message = send(server, QUESTION, model="tuned").expect(422)["error"]["message"]
    assert words in message and path.name in message


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("lora = a.safetensors", "ends in .gguf"),
        ("lora = a.gguf:much", "as in style.gguf:0.5"),
        ("\n".join(f"lora = {n}.gguf" for n in range(9)), "at most 8"),
        ("lora = a.gguf\npeers = http://127.0.0.1:9", "none if it has peers"),
    ],
)
def test_a_wrong_setting_is_explained(tmp_path, lines, words):
    (tmp_path / "roomd.conf").write_text(f"[model m]\n{lines}\n")
    command = [BUILD / "roomd", "--config", tmp_path / "roomd.conf", "--check-config"]
    assert words in run(command, check=False).stderr
