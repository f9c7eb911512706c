"""A model's facts come from its header, so a request that must fail costs nobody any room."""

import os
import signal

import pytest

from harness import room, wait_until
from harness.facts import compare, vary

HI = [{"role": "user", "content": "hi"}]
CHAT = "/v1/chat/completions"
TOOLS = [{"type": "function", "function": {"name": "f"}}]
BOS, EOS = "tokenizer.ggml.bos_token_id", "tokenizer.ggml.eos_token_id"
TOOL_USE = "tokenizer.chat_template.tool_use"


def agreed(*paths):
    results = compare(*paths)
    assert [differing for _, differing in results] == [set()] * len(paths)
    return [facts for facts, _ in results]


def test_the_real_models_facts_are_libllamas(real_model, embedding_model, rerank_model):
    chat, embedder, reranker = agreed(real_model, embedding_model, rerank_model)
    assert [chat["pooling"], embedder["pooling"], reranker["pooling"]] == ["none", "mean", "rank"]
    assert (chat["quantization"], chat["eos_text"], chat["key_width"]) == ("Q8_0", "<|im_end|>", 64)


def test_each_kind_of_layer_is_counted(make_model):
    models = [make_model(kind, kind=kind, layers=4) for kind in ("swa", "hybrid", "recurrent")]
    found = [(facts["window"], facts["recurrent_layers"]) for facts in agreed(*models)]
    assert found == [(32, 0), (0, 2), (0, 4)]


def test_absent_and_impossible_ids_give_the_tokenizers_defaults(
    tiny_model, embedding_model, tmp_path
):
    variants = [
        (tiny_model, {BOS: None, EOS: None}),
        (tiny_model, {BOS: 512, EOS: 511}),
        *((tiny_model, {BOS: None, EOS: None, "tokenizer.ggml.model": kind})
          for kind in ("llama", "t5", "rwkv", "gemma4")),
        (embedding_model, {BOS: None, EOS: None}),
    ]  # fmt: skip
    paths = [vary(model, tmp_path / f"{i}.gguf", keys) for i, (model, keys) in enumerate(variants)]
    found = [(facts["bos"], facts["eos"]) for facts in agreed(*paths)]
    assert found == [(11, 11), (11, 511), (1, 2), (-1, 1), (-1, -1), (-1, -1), (101, -1)]


def test_fill_in_the_middle_tokens_are_found_by_key_or_by_spelling(tiny_model, tmp_path):
    parts = ("prefix", "suffix", "middle")
    forms = ("<|fim_{}|>", "<fim-{}>", "<fim_{}>", "<|code_{}|>", "<|{}|>", "<|plamo:fim_{}|>")
    spellings = [[form.format(part) for part in parts] for form in forms]
    spellings += [[f"{space}<{part[:3].upper()}>" for part in parts] for space in ("", "▁")]
    spellings += [[f"<\uff5cfim▁{word}\uff5c>" for word in ("begin", "hole", "end")]]
    markers = ("<think>", "</think>", "<tool_call>")
    paths = [
        vary(tiny_model, tmp_path / f"{i}.gguf", texts=dict(zip(markers, texts, strict=True)))
        for i, texts in enumerate(spellings)
    ]
    keys = ("fim_pre", "suffix", "fim_mid")
    ids = {f"tokenizer.ggml.{key}_token_id": 259 + i for i, key in enumerate(keys)}
    for facts in agreed(*paths, vary(tiny_model, tmp_path / "keyed.gguf", ids)):
        assert (facts["fim_pre"], facts["fim_suf"], facts["fim_mid"]) == (259, 260, 261)


def test_an_encoder_that_states_no_pooling_embeds_or_with_labels_reranks(
    embedding_model, rerank_model, tmp_path
):
    unstated = {"bert.pooling_type": None}
    labelled = unstated | {"bert.classifier.output_labels": ["yes"]}
    results = compare(
        vary(embedding_model, tmp_path / "e.gguf", unstated),
        vary(rerank_model, tmp_path / "r.gguf", labelled),
    )
    assert [facts["pooling"] for facts, _ in results] == ["mean", "rank"]


def test_the_tool_use_template_is_taken_only_with_tools(roomd, tiny_model, tmp_path):
    source = "{{ raise_exception('variant ' + bos_token + eos_token) }}"
    model = vary(tiny_model, tmp_path / "m.gguf", {TOOL_USE: source})
    assert agreed(model)[0]["tool_template"] == source
    server = roomd(model)
    body = {"model": "m", "messages": HI, "max_tokens": 1}
    error = server.post(CHAT, body | {"tools": TOOLS, "tool_choice": "required"}).expect(400)[
        "error"
    ]
    assert "variant <|endoftext|><|im_end|>" in error["message"]
    server.post(CHAT, body).expect()


@pytest.fixture(scope="module")
def full(module_roomd, make_model, embedding_model, tmp_path_factory):
    """A server on which "held" is idle, and any other load would evict it."""
    models = [make_model("held"), make_model("cold"), embedding_model]
    template = tmp_path_factory.mktemp("template") / "gone.jinja"
    template.write_text("{{ messages }}")
    config = f"[model bare]\npath = {make_model('other')}\nchat_template = {template}"
    need_bytes = room.plan(module_roomd(models[0]), "held")["required_bytes"]
    server = module_roomd(*models, config=config, memory_limit=need_bytes + (1 << 20))
    template.unlink()
    room.load(server, "held").expect()
    return server


BROKEN = {"type": "json_schema", "json_schema": {"name": "s", "schema": {"$ref": "#/nowhere"}}}


@pytest.mark.parametrize(
    ("route", "fields", "status", "words"),
    [
        (CHAT, {"messages": HI, "response_format": BROKEN}, 400, "points to nothing"),
        (
            CHAT,
            {"messages": HI, "response_format": BROKEN, "stream": True},
            400,
            "points to nothing",
        ),
        (
            CHAT,
            {"messages": HI, "tools": TOOLS, "tool_choice": "required"},
            400,
            "does not support tools",
        ),
        (CHAT, {"messages": HI, "logit_bias": {"512": 1}}, 400, "vocabulary, 0 to 511"),
        (CHAT, {"messages": HI, "model": "bare"}, 422, "cannot read chat_template"),
        (CHAT, {"messages": HI, "model": "all-MiniLM-L6-v2"}, 400, "a model for embeddings"),
        ("/v1/completions", {"prompt": [1, 512]}, 400, "vocabulary, 0 to 511"),
        ("/v1/completions", {"prompt": [1] * 2048}, 400, "length is 2048 tokens, answer"),
        ("/v1/embeddings", {"input": "a"}, 400, "not for embeddings"),
        (
            "/v1/embeddings",
            {"input": "a", "model": "all-MiniLM-L6-v2", "dimensions": 385},
            400,
            "has only 384",
        ),
        ("/v1/rerank", {"query": "a", "documents": ["b"]}, 400, "not for reranking"),
    ],
)
def test_a_request_that_must_fail_evicts_and_starts_nothing(full, route, fields, status, words):
    before = full.get("/events").expect()["last_sequence"]
    error = full.post(route, {"model": "cold"} | fields).expect(status)["error"]
    assert words in error["message"]
    assert full.get("/events").expect()["last_sequence"] == before
    assert room.loaded(full) == {"held"}


def test_a_retry_after_an_engines_death_does_not_render_again(roomd, tiny_model, tmp_path):
    template = tmp_path / "once.jinja"
    template.write_text("{{ messages[0].content | upper }}C")
    server = roomd(tiny_model, chat_template=template)
    pid = room.load(server, "tiny").expect()["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        answer = server.send("POST", CHAT, {"model": "tiny", "messages": HI, "max_tokens": 1})
        wait_until(lambda: room.model(server, "tiny")["requests"], "the request to be granted")
        template.unlink()
    finally:
        os.kill(pid, signal.SIGKILL)
    assert answer.read().expect()["usage"]["prompt_tokens"] == 3
