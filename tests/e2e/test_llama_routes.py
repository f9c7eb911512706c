"""llama-server's routes, beside the OpenAI routes and a real llama-server."""

import json
import math
import time

import pytest

from harness import media, room
from harness.answers import CHAT
from harness.models import END_OF_TURN
from harness.tool_use import TEMPLATE
from test_external import section
from test_images import write_pair

HI = [{"role": "user", "content": "Hi"}]
BEGUN = [*HI, {"role": "assistant", "content": "Hel"}]
TEXT = 'Hello, "wörld"\t媽 🤗\n<|im_end|> a\\b'


@pytest.fixture(scope="module")
def server(module_roomd, make_model, embedding_model, rerank_model):
    model = make_model("tiny", ascii=True)
    return module_roomd(model, embedding_model, rerank_model, context=256)


def complete(server, **fields):
    body = {"prompt": "Once upon", "n_predict": 6, "temperature": 0}
    return server.send("POST", "/completion", body | fields)


def result(server, **fields):
    return complete(server, **fields).read().expect()


def forced(server, text, **fields):
    return result(server, grammar=f"root ::= {json.dumps(text)}", n_predict=99, **fields)


def test_a_completion_is_the_openai_routes(server):
    ours = result(server, return_tokens=True, seed=7)
    other = server.openai.completions.create(
        model="tiny", prompt="Once upon", max_tokens=6, temperature=0
    )
    assert ours["content"] == other.choices[0].text
    assert (ours["stop"], ours["stop_type"], ours["model"]) == (True, "limit", "tiny")
    assert (ours["tokens_evaluated"], ours["tokens_predicted"]) == (other.usage.prompt_tokens, 6)
    text = server.post("/detokenize", {"tokens": ours["tokens"]}).expect()["content"]
    assert text == ours["content"]
    settings = ours["generation_settings"]
    assert (settings["n_predict"], settings["seed"], settings["top_k"]) == (6, 7, 40)
    assert result(server)["tokens"] == []


def test_a_stream_adds_up_to_the_whole_and_has_no_done(server):
    whole = result(server, return_tokens=True, n_probs=3)
    *parts, last = [event.json for event in complete(server, stream=True, n_probs=3) if event.data]
    assert "".join(part["content"] for part in parts) == whole["content"]
    assert [token for part in parts for token in part["tokens"]] == whole["tokens"]
    assert [(part["stop"], part["tokens_predicted"]) for part in parts] == [
        (False, count) for count in range(1, 7)
    ]
    assert (last["stop"], last["content"], last["timings"]["predicted_n"]) == (True, "", 6)
    for part, token in zip(parts, whole["tokens"], strict=True):
        (odds,) = part["completion_probabilities"]
        assert odds["id"] == odds["top_logprobs"][0]["id"] == token
        assert (len(odds["top_logprobs"]), bytes(odds["bytes"]).decode()) == (3, odds["token"])


@pytest.mark.parametrize("path", ["/completion", "/v1/completions", "/v1/chat/completions"])
def test_a_stream_tells_how_far_its_prompt_is_read(roomd, tiny_model, path):
    server = roomd(tiny_model, batch_size=32)
    text = "1" * 200
    body = {"messages": [{"role": "user", "content": text}]} if "chat" in path else {"prompt": text}

    def reports(**fields):
        chunks = server.stream(path, body | {"stream": True, "max_tokens": 2} | fields).chunks()
        return [chunk["prompt_progress"] for chunk in chunks if "prompt_progress" in chunk]

    cold, warm = reports(return_progress=True), reports(return_progress=True)
    total = cold[0]["total"]
    read = [report["processed"] for report in cold]
    assert read == sorted(set(read)) and len(read) > 6 and (read[0], read[-1]) == (0, total)
    assert [(report["cache"], report["processed"]) for report in warm] == [
        (total - 1, total - 1),
        (total - 1, total),
    ]
    assert reports() == []


def test_it_says_why_it_stopped(server):
    assert result(server, logit_bias=[[END_OF_TURN, 100]])["stop_type"] == "eos"
    word = result(server, logit_bias=[[65, 100]], stop=["Z", "AA"])
    assert (word["stop_type"], word["stopping_word"], word["content"]) == ("word", "AA", "")


def test_a_bias_on_a_text_applies_to_each_of_its_tokens(server):
    for bias in ({"AB": 100}, [["AB", 100]]):
        assert set(result(server, logit_bias=bias)["content"]) <= set("AB")
    assert result(server, logit_bias=[["AB", 100], ["A", False]])["content"] == "B" * 6
    shown = result(server, logit_bias={"65": 2})["generation_settings"]["logit_bias"]
    assert shown == [{"token": 65, "bias": 2}]


def test_the_biases_in_force_are_shown(server):
    def shown(**fields):
        biases = result(server, **fields)["generation_settings"]["logit_bias"]
        return [(each["token"], each["bias"]) for each in biases]

    assert shown() == []
    assert shown(logit_bias=[[65, 2], ["BC", -1]]) == [(65, 2), (66, -1), (67, -1)]
    assert (END_OF_TURN, None) in shown(ignore_eos=True)
    assert shown(logit_bias=[["B" * 250, -1]] * 5) == [(66, -1)] * 1024


def test_a_names_seed_holds_unless_the_request_has_one(roomd, tiny_model):
    server = roomd(tiny_model, seed=5)

    def tokens(**fields):
        return result(server, temperature=50, n_predict=20, return_tokens=True, **fields)["tokens"]

    assert tokens() == tokens(seed=5)
    assert tokens() not in (tokens(seed=6), tokens(seed=-1), tokens(seed=2**32 - 1))
    assert server.get("/props").expect()["default_generation_settings"]["params"]["seed"] == 5


def test_a_template_is_told_the_date_and_its_open_thought_is_closed(
    roomd, tiny_model, template_file
):
    template = template_file(
        "{{ date_string }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{{ m.content.split('</think>')[-1] }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
    )
    server = roomd(tiny_model, chat_template=template)
    before = time.strftime("%d %b %Y")
    usual, brief = [
        server.post("/apply-template", {"messages": HI, "reasoning_effort": effort}).expect()[
            "prompt"
        ]
        for effort in (None, "none")
    ]
    assert usual.startswith((before, time.strftime("%d %b %Y"))) and usual.endswith("<think>\n")
    assert brief.endswith("<think>\n</think>")


def test_the_date_spoils_neither_the_cache_nor_what_is_learnt(roomd, make_model, template_file):
    dated = template_file("Today is {{ date_string }}.\n" + TEMPLATE)
    server = roomd(make_model("dated", template=dated, ascii=True))
    assert server.get("/props").expect()["chat_template_caps"]["supports_tool_calls"]

    def counts():
        day = time.strftime("%d")
        for _ in range(2):
            usage = server.post(CHAT, {"messages": HI, "max_tokens": 1}).expect()["usage"]
        return usage if day == time.strftime("%d") else counts()

    usage = counts()
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1


def test_without_v1_a_last_assistant_message_is_continued(server):
    def prompt(messages, **fields):
        body = {"messages": messages, "max_tokens": 1} | fields
        answer = server.post("/chat/completions", body | {"verbose": True}).expect()
        assert answer["__verbose"] == server.post("/apply-template", body).expect()
        counted = server.post("/chat/completions/input_tokens", body).expect()
        assert counted == {"input_tokens": answer["usage"]["prompt_tokens"]}
        return answer["__verbose"]["prompt"]

    cue = prompt(HI)
    assert prompt(BEGUN) == prompt(BEGUN, continue_final_message=True) == cue + "Hel"
    anew = cue + "Hel<|im_end|>\n<|im_start|>assistant\n"
    assert prompt(BEGUN, continue_final_message=False) == anew
    assert prompt([*BEGUN, BEGUN[-1]], continue_final_message=True).endswith("Hel")
    call = {"id": "a", "function": {"name": "f", "arguments": "{}"}}
    assert prompt([*HI, BEGUN[-1] | {"tool_calls": [call]}]).endswith("assistant\n")
    usage = server.post(CHAT, {"messages": BEGUN, "max_tokens": 1}).expect()["usage"]
    assert usage["prompt_tokens"] == len(
        server.post("/tokenize", {"content": anew}).expect()["tokens"]
    )


@pytest.mark.parametrize(
    ("param", "fields"),
    [
        ("messages", {"messages": [*BEGUN, BEGUN[-1]]}),
        ("add_generation_prompt", {"add_generation_prompt": True, "continue_final_message": True}),
    ],
)
def test_without_v1_an_unclear_continuation_is_refused(server, param, fields):
    body = {"messages": BEGUN, "max_tokens": 1} | fields
    assert server.post("/chat/completions", body).expect(400)["error"]["param"] == param
    server.post(CHAT, body).expect()


def test_a_debug_log_makes_chats_without_v1_verbose(roomd, server, tiny_model):
    body = {"messages": HI, "max_tokens": 1}
    debugged = roomd(tiny_model, log_level="debug")
    assert "Hi" in debugged.post("/chat/completions", body).expect()["__verbose"]["prompt"]
    assert "__verbose" not in debugged.post("/chat/completions", body | {"verbose": False}).expect()
    assert "__verbose" not in debugged.post(CHAT, body).expect()
    assert "__verbose" not in server.post("/chat/completions", body).expect()


def test_without_v1_a_stream_opens_with_null(server):
    body = {"messages": HI, "max_tokens": 3, "temperature": 0, "stream": True}
    bare, usual = (
        [json.loads(line[6:])["choices"] for line in lines if line.startswith("data: {")]
        for lines in (server.post(p, body).text.splitlines() for p in ("/chat/completions", CHAT))
    )
    assert bare[0][0]["delta"] == {"role": "assistant", "content": None}
    assert bare[1:] == usual[1:]


@pytest.mark.parametrize("kind", ["objekt", 1, []])
def test_a_schema_of_no_known_type_is_refused(server, kind):
    schema = {"type": kind}
    beside = {"response_format": {"type": "json_object", "schema": schema}}
    for path, fields, param in (
        ("/completion", {"prompt": "Hi", "json_schema": schema}, "json_schema"),
        ("/chat/completions", {"messages": HI} | beside, "response_format.schema"),
        ("/api/chat", {"messages": HI, "format": schema}, "format"),
        ("/api/generate", {"prompt": "Hi", "raw": True, "format": schema}, "format"),
    ):
        refusal = server.post(path, {"model": "tiny"} | fields)
        assert refusal.status == 400 and f"'{param}.type' must name object" in refusal.text


@pytest.mark.parametrize(
    ("schema", "start"),
    [
        ({"properties": {"a": {"const": 1}}, "required": ["a"]}, "{"),
        ({"items": {"const": 1}}, "["),
        ({"type": ["string", "object"], "properties": {}}, '"'),
    ],
)
def test_properties_or_items_imply_a_schemas_type(server, schema, start):
    quoting = {"logit_bias": {'"': 100}, "n_predict": 4}
    text = result(server, json_schema=schema, **quoting)["content"]
    body = {"messages": HI, "response_format": {"type": "json_object", "schema": schema}}
    (choice,) = server.post("/chat/completions", body | quoting).expect()["choices"]
    options = {"logit_bias": {'"': 100}, "num_predict": 4}
    said = server.ollama.chat("tiny", HI, format=schema, options=options).message.content
    assert {each.lstrip()[0] for each in (text, choice["message"]["content"], said)} == {start}


def test_a_wrapped_schema_wins_over_one_beside_the_type(server):
    wanted = {
        "type": "json_schema",
        "json_schema": {"schema": {"const": 1}},
        "schema": {"const": 2},
    }
    body = {"messages": HI, "response_format": wanted, "logit_bias": {"32": -100}}
    (choice,) = server.post("/chat/completions", body).expect()["choices"]
    assert json.loads(choice["message"]["content"]) == 1


def test_every_form_of_prompt_gives_the_same_tokens(server):
    forms = ["12<|im_end|>3", [49, 50, END_OF_TURN, 51], ["1", 50, "<|im_end|>", "3"]]
    forms += [[49, "2", END_OF_TURN, 51], {"prompt_string": forms[0]}]
    results = result(server, prompt=forms, n_cmpl=2)
    assert [entry["index"] for entry in results] == list(range(10))
    assert {(entry["tokens_evaluated"], entry["content"]) for entry in results} == {
        (4, results[0]["content"])
    }


@pytest.mark.parametrize(
    ("text", "kept"),
    [("A\n  B\n\t\tC\n D\n  E", "A\n  B\n\t\tC\n "), ("A\n\n  B", "A\n"), ("A\n  B", "A\n  B")],
)
def test_a_line_with_too_little_indent_ends_it(server, text, kept):
    answer = forced(server, text, n_indent=2, stop=[" DX"])
    assert (answer["content"], answer["has_new_line"]) == (kept, True)
    assert answer["stop_type"] == ("eos" if kept == text else "limit")


def test_a_late_newline_ends_it(roomd, tiny_model):
    server = roomd(tiny_model)
    text = "1" * 1500 + "\nB"
    fields = {"grammar": f"root ::= {json.dumps(text)}", "n_predict": -1}
    assert result(server, t_max_predict_ms=1, **fields)["content"] == text[:-1]
    assert result(server, t_max_predict_ms=10**9, **fields)["content"] == text


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": []},
        {"prompt": [1, None]},
        {"prompt": [1, "a", 512]},
        {"prompt": {"prompt_string": "a", "multimodal_data": ["AAAA"]}},
        {"n_probs": 21},
        {"post_sampling_probs": 1, "n_probs": 1},
        {"response_fields": [1]},
        {"n_indent": -1},
    ],
)
def test_bad_fields_are_named(server, fields):
    error = complete(server, **fields).read().expect(400)["error"]
    assert (error["code"], error["type"]) == (400, "invalid_request_error")
    assert error["param"] == next(iter(fields))


def test_refusals_are_the_usual_ones_in_llama_servers_shape(server, roomd, tiny_model):
    error = complete(server, prompt="1" * 300, stream=True).read().expect(400)["error"]
    assert (error["type"], error["n_prompt_tokens"], error["n_ctx"]) == (
        "exceed_context_size_error",
        300,
        256,
    )
    full = roomd(tiny_model, memory_limit="1MiB")
    usual = room.refusal(room.ask(full, "tiny").read())
    for answer in (complete(full).read(), full.post("/models/load", {"model": "tiny"})):
        error = answer.expect(503)["error"]
        assert (error["code"], error["reason"]) == (503, "no_room")
        assert error["over_budget_bytes"] == usual["over_budget_bytes"]


@pytest.mark.parametrize("path", ["/completion", "/chat/completions"])
def test_a_failure_inside_a_stream_has_the_same_shape(server, path):
    body = {"messages": HI} if "chat" in path else {"prompt": "Hi"}
    body |= {"stream": True, "logit_bias": [[token, False] for token in range(512)]}
    error = server.stream(path, body).chunks()[-1]["error"]
    assert (error["code"], error["reason"]) == (400, "invalid_request")


def test_a_picture_is_a_mark_in_the_prompt(roomd, tmp_path):
    server = roomd(write_pair(tmp_path))
    messages = [media.user(media.chat_part(media.noise(1)), "What?")]
    prompt = server.post("/apply-template", {"messages": messages}).expect()["prompt"]
    assert prompt.startswith("<|im_start|>user\n<__media__>") and "What?<|im_end|>" in prompt
    body = {"messages": messages, "max_tokens": 1, "verbose": True}
    assert server.post("/chat/completions", body).expect()["__verbose"] == {"prompt": prompt}


def test_tokens_and_templates_are_llama_servers_and_load_no_weights(
    roomd, llama_server, tiny_model
):
    server, peer = roomd(tiny_model), llama_server(tiny_model)
    requests = [
        ("/tokenize", {}),
        ("/tokenize", {"content": ""}),
        ("/tokenize", {"content": TEXT, "with_pieces": True, "add_special": True}),
        ("/tokenize", {"content": TEXT, "parse_special": False}),
        ("/tokenize", {"content": ["ab", 7, "<|im_end|>", 8]}),
        ("/tokenize", {"content": "Many words, 1234. " * 20_000}),
        ("/detokenize", {"tokens": []}),
        ("/detokenize", {"tokens": [*TEXT.encode(), END_OF_TURN, 300]}),
        ("/apply-template", {"messages": HI}),
        ("/apply-template", {"messages": BEGUN}),
        ("/apply-template", {"messages": HI, "add_generation_prompt": False}),
    ]
    for path, body in requests:
        assert server.post(path, body).expect() == peer.post(path, body).expect(), str(body)[:99]
    assert room.loaded(server) == set()


def test_an_encoders_frame_is_added_only_on_request(server, embedding_model):
    def tokens(**fields):
        body = {"model": embedding_model.stem, "content": "hello"} | fields
        return server.post("/tokenize", body).expect()["tokens"]

    assert (tokens(), tokens(add_special=True)) == ([7592], [101, 7592, 102])


def test_broken_characters_and_bad_tokens(server):
    assert server.post("/detokenize", {"tokens": [65, 0xE5, 0, 66]}).expect() == {
        "content": "A\ufffd\ufffdB"
    }
    for tokens in ([512], [-1], "a", ["a"], 1):
        server.post("/detokenize", {"tokens": tokens}).expect(400)
    assert server.post("/tokenize", {"prompt": "a"}).expect(400)["error"]["param"] == "content"


def test_a_template_is_applied_without_room_for_any_engine(roomd, tiny_model):
    config = "[model tiny]\nsystem_prompt = Be brief.\n"
    server = roomd(tiny_model, config=config, memory_limit="1MiB", context=256)
    messages = [{"role": "user", "content": "1" * 5000}]
    prompt = server.post("/apply-template", {"messages": messages, "stream": True}).expect()
    assert prompt["prompt"].startswith("<|im_start|>system\nBe brief.<|im_end|>\n")
    assert prompt["prompt"].endswith("1<|im_end|>\n<|im_start|>assistant\n")


def test_props_describe_the_one_model_or_ask_for_a_name(roomd, tiny_model):
    server = roomd(tiny_model, context=512, parallel=3, temperature=0.25)
    props = server.get("/props").expect()
    defaults = props["default_generation_settings"]
    assert (defaults["n_ctx"], defaults["params"]["temperature"]) == (512, 0.25)
    assert (props["total_slots"], props["eos_token"]) == (3, "<|im_end|>")
    assert "<|im_start|>" in props["chat_template"] and props["model_path"].endswith("tiny.gguf")
    server.add_copy(tiny_model, "second")
    assert server.get("/props").expect()["role"] == "router"
    assert server.get("/props?model=tiny").expect() == props
    assert server.get("/props?model=third").expect(404)["error"]["type"] == "not_found_error"
    assert room.loaded(server) == set()


def test_models_are_loaded_and_unloaded_by_name(roomd, tiny_model):
    server = roomd(tiny_model, context=512)
    for action, state in (("load", "loaded"), ("unload", "unloaded")):
        assert server.post(f"/models/{action}", {"model": "tiny"}).expect() == {"success": True}
        (entry,) = server.get("/models").expect()["data"]
        assert (entry["status"]["value"], entry["meta"]["n_ctx"]) == (state, 512)
        server.post(f"/models/{action}", {"model": "other"}).expect(404)
        server.post(f"/models/{action}", {}).expect(400)


def test_embeddings_come_as_a_bare_list(server):
    usual = server.post("/v1/embeddings", {"input": ["one", "two"]}).expect()["data"]
    parts = {"content": [{"type": "text", "text": "t"}, {"type": "text", "text": "wo"}]}
    for path, name in (("/embedding", "content"), ("/embeddings", "input")):
        assert server.post(path, {name: ["one", parts]}).expect() == [
            {"index": entry["index"], "embedding": [pytest.approx(entry["embedding"], abs=1e-4)]}
            for entry in usual
        ]


def test_without_pooling_each_token_has_llama_servers_row(roomd, llama_server, embedding_model):
    ours = roomd(embedding_model, pooling="none")
    theirs = llama_server(embedding_model, embeddings=True, pooling="none", ctx_size=512)
    # The second has more rows than the engine may queue at once.
    body = {"input": ["hello hello hello", "one more word " * 160, "bye"]}
    got, wanted = (each.post("/embeddings", body).expect() for each in (ours, theirs))
    assert [len(entry["embedding"]) for entry in got] == [5, 482, 3]
    for entry, other in zip(got, wanted, strict=True):
        for row, other_row in zip(entry["embedding"], other["embedding"], strict=True):
            assert math.dist(row, other_row) < 0.05 * math.hypot(*other_row)
    for path in ("/v1/embeddings", "/api/embed"):
        refusal = ours.post(path, body | {"model": embedding_model.stem})
        assert refusal.status == 400 and "POST /embedding" in refusal.text


def test_probabilities_after_sampling(server):
    def first(**fields):
        return result(server, n_probs=20, n_predict=1, seed=1, **fields)[
            "completion_probabilities"
        ][0]

    own = first()["top_logprobs"][:3]
    weights = [math.exp(each["logprob"] / 0.5) for each in own]
    wanted = {each["id"]: weight / sum(weights) for each, weight in zip(own, weights, strict=True)}
    sampling = {"temperature": 0.5, "top_k": 3, "top_p": 1, "min_p": 0}
    drawn = first(post_sampling_probs=True, **sampling)
    odds = {each["id"]: each["prob"] for each in drawn["top_probs"]}
    assert odds == pytest.approx(wanted, abs=0.01) and drawn["prob"] == odds[drawn["id"]]
    assert drawn["id"] == first(**sampling)["id"]
    for fields, token in (({}, own[0]["token"]), (sampling | {"grammar": 'root ::= "~"'}, "~")):
        certain = first(post_sampling_probs=True, **fields)["top_probs"]
        assert [(each["token"], each["prob"]) for each in certain] == [(token, 1)]


def test_other_paths_of_the_same_routes(server):
    texts = ["A brick is red.", "An apple is a fruit."]
    for path in ("/rerank", "/reranking", "/v1/reranking", "/v2/rerank"):
        ranked = server.post(path, {"query": "fruit", "documents": texts}).expect()["results"]
        assert [entry["index"] for entry in ranked] == [1, 0]
    body = {"query": "fruit", "texts": texts, "return_text": True, "top_n": 1}
    assert server.post("/rerank", body).expect() == [
        {"index": 1, "score": pytest.approx(ranked[0]["relevance_score"]), "text": texts[1]}
    ]
    chat = server.post("/chat/completions", {"messages": HI, "max_tokens": 1}).expect()
    response = server.post("/responses", {"input": "Hi", "max_output_tokens": 16}).expect()
    assert (chat["object"], response["object"]) == ("chat.completion", "response")
    counted = server.post("/chat/completions/input_tokens", {"messages": HI}).expect()
    assert counted == {"input_tokens": chat["usage"]["prompt_tokens"]}
    assert server.get("/v1/health").expect() == server.get("/health").expect()


def test_any_post_that_names_an_external_model_is_passed_on(roomd, tiny_model):
    server = roomd(tiny_model, config=section())
    for path in ("/infill", "/tokenize", "/v2/rerank", "/sdapi/v1/txt2img", "/inference?a=b"):
        assert server.post(path, {"model": "ext"}).expect()["path"] == path
    server.post("/sdapi/v1/txt2img", {"model": "tiny"}).expect(404)
    assert server.post("/models/unload", {"model": "ext"}).expect() == {"success": True}
    assert server.get("/props?model=ext").expect()["model_alias"] == "ext"
    assert room.loaded(server) == set()
