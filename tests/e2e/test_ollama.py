"""Ollama's chat, generate and embed, through its client. A replay stands in for a capable model."""

import json

import httpx
import ollama
import pytest

from harness import EMBEDDING_MODEL, END_OF_TURN, media, room
from harness.answers import CHAT, chat, engine_pid, frozen, replay
from harness.dialects import CALL_START, ONLY_A, Capital, call, translated
from harness.facts import vary
from harness.tool_use import CITY, SAID, TEMPLATE
from test_images import write_pair

HI = [{"role": "user", "content": "Hi"}]
SHORT = {"num_predict": 4, "temperature": 0}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": CITY}}
    for name in ("weather", "time")
]
EMBEDDER = EMBEDDING_MODEL.stem


@pytest.fixture(scope="module")
def server(module_roomd, make_model, template_file, embedding_model, tmp_path_factory):
    eye = write_pair(tmp_path_factory.mktemp("pair"))
    tiny = make_model("tiny", ascii=True)
    # Random weights never stop thinking.
    agent = make_model(
        "agent", ascii=True, template=template_file(TEMPLATE.replace("think>", "note>"))
    )
    marks = ("pre", "suf", "mid")
    gaps = {f"tokenizer.ggml.fim_{mark}_token_id": 259 + index for index, mark in enumerate(marks)}
    coder = vary(tiny, tiny.with_name("coder.gguf"), gaps)
    return module_roomd(tiny, eye, agent, coder, embedding_model, max_image_pixels=100_000)


def replaying(pieces):
    def answer(request):
        text = replay(request.url.path, json.loads(request.content), TEMPLATE, pieces)
        return httpx.Response(200, text=text)

    return ollama.Client("http://127.0.0.1", transport=httpx.MockTransport(answer))


def post(server, path="/api/chat", **fields):
    given = {"messages": HI} if path == "/api/chat" else {"prompt": "Hi"}
    return server.post(path, {"model": "tiny", "stream": False, "options": SHORT} | given | fields)


def test_a_chat_says_what_the_openai_route_says(server):
    sampling = {"temperature": 1.5, "top_k": 30, "top_p": 0.9, "min_p": 0.01, "seed": 7}
    sampling |= {
        "repeat_penalty": 1.2,
        "repeat_last_n": 8,
        "presence_penalty": 0.5,
        "typical_p": 0.8,
    }
    expected = server.post(CHAT, chat(max_tokens=12, **sampling)).expect()
    text = expected["choices"][0]["message"]["content"]
    options = sampling | {"num_predict": 12}
    whole = server.ollama.chat("tiny", HI, options=options)
    *parts, last = server.ollama.chat("tiny", HI, options=options, stream=True)
    assert whole.message.content == "".join(part.message.content for part in parts) == text
    assert not any(part.done for part in parts)
    for end in (whole, last):
        assert (end.done, end.done_reason, end.eval_count) == (True, "length", 12)
        assert end.prompt_eval_count == expected["usage"]["prompt_tokens"]
        assert 0 < end.eval_duration < end.total_duration - end.load_duration
    stopped = server.ollama.chat("tiny", HI, options=options | {"stop": [text[5:]]})
    assert (stopped.message.content, stopped.done_reason) == (text[:5], "stop")


def test_the_default_is_a_stream_of_lines(server):
    answer = server.post("/api/chat", {"model": "tiny", "messages": HI, "options": SHORT})
    assert answer.headers["Content-Type"] == "application/x-ndjson"
    assert answer.text.endswith("}\n")
    assert [json.loads(line)["done"] for line in answer.text.splitlines()][-2:] == [False, True]


def test_heartbeats_are_empty_messages_and_a_late_failure_is_a_line(roomd, tiny_model):
    server = roomd(tiny_model, header_wait="0.1s", heartbeat="0.1s")
    with frozen(engine_pid(server)):
        sound = server.ollama.chat("tiny", HI, options=SHORT, stream=True)
        long = server.ollama.chat("tiny", [{"role": "user", "content": "A" * 5000}], stream=True)
        for beat in (next(sound), next(sound), next(long)):
            assert (beat.message.role, beat.message.content, beat.done) == ("assistant", "", False)
    assert list(sound)[-1].done
    with pytest.raises(ollama.ResponseError, match="too long"):
        list(long)


@pytest.mark.parametrize("stream", [False, True])
def test_thinking_text_and_whole_calls(stream):
    said = SAID.replace('{"city": "Oslo"}', '{\n"city": "Oslo"\n}')
    answer = replaying(said).chat("m", HI, tools=TOOLS, think=True, stream=stream)
    messages = [part.message for part in (answer if stream else [answer])]
    assert "".join(message.thinking or "" for message in messages) == "Two places."
    assert "".join(message.content for message in messages) == "Looking."
    calls = [call.function for message in messages for call in message.tool_calls or []]
    assert [(call.name, call.arguments) for call in calls] == [
        ("weather", {"city": "Köln"}),
        ("time", {"city": "Oslo"}),
    ]


def test_calls_have_the_ids_and_indexes_that_open_webui_joins_by():
    lines = replay("/api/chat", {"model": "m", "messages": HI, "tools": TOOLS}, TEMPLATE, SAID)
    messages = [json.loads(line)["message"] for line in lines.splitlines()]
    calls = [call for message in messages for call in message.get("tool_calls", [])]
    assert [call["function"]["index"] for call in calls] == [0, 1]
    assert len({call["id"] for call in calls}) == 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_is_cut_short_is_left_out(server, stream):
    tools = [{"function": {"name": "weather", "parameters": CITY, "strict": True}}]
    eager = {"temperature": 0, "logit_bias": {str(CALL_START): 50}}

    def arguments(limit):
        """As the OpenAI route has them, and as this one has."""
        asked = chat(model="agent", tools=tools, max_tokens=limit, **eager)
        begun = server.post(CHAT, asked).expect()["choices"][0]["message"].get("tool_calls", [])
        options = eager | {"num_predict": limit}
        answer = post(server, model="agent", tools=tools, options=options, stream=stream)
        messages = [json.loads(line)["message"] for line in answer.text.splitlines()]
        given = [call for message in messages for call in message.get("tool_calls", [])]
        return [[call["function"]["arguments"] for call in calls] for calls in (begun, given)]

    for begun, given in map(arguments, range(60, 200, 3)):
        assert given == [json.loads(text) for text in begun if text.rstrip().endswith("}")]
        if given and len(given) < len(begun):
            return
    pytest.fail("no limit fell inside a second call")


def test_generate_keeps_thinking_apart():
    answer = replaying(["<think>Hm.</think>", "Yes."]).generate("m", "Hi", think=True)
    assert (answer.thinking, answer.response) == ("Hm.", "Yes.")


@pytest.mark.parametrize(
    ("ids", "results", "order"),
    [
        ({}, [{}, {}], [0, 1]),
        ({}, [{"tool_name": "time"}, {"tool_name": "weather"}], [1, 0]),
        ({}, [{"tool_name": "time", "tool_call_id": "lost"}, {}], [1, 0]),
        ({0: "a", 1: "b"}, [{"tool_call_id": "b"}, {"tool_call_id": "a"}], [1, 0]),
    ],
)
def test_results_find_their_calls_by_id_by_name_or_in_order(ids, results, order):
    names = ["weather", "time"]
    calls = [
        {"id": ids.get(index), "function": {"name": name, "arguments": {"city": "Oslo"}}}
        for index, name in enumerate(names)
    ]
    history = [*HI, {"role": "Assistant", "thinking": "Hm.", "tool_calls": calls}]
    history += [{"role": "tool", "content": "3"} | result for result in results]
    body = {"model": "m", "messages": history}
    conversation = translated("/api/chat", body)
    assert conversation == translated("/api/chat", body), "ids must not defeat the cache"
    _, assistant, *answers = conversation["messages"]
    given = [entry["id"] for entry in assistant["tool_calls"]]
    assert assistant["tool_calls"] == [
        call(*pair, {"city": "Oslo"}) for pair in zip(given, names, strict=True)
    ]
    assert assistant["reasoning_content"] == "Hm."
    assert [given.index(answer["tool_call_id"]) for answer in answers] == order
    assert not conversation["continues"]


@pytest.mark.parametrize("path", ["/api/chat", "/api/generate"])
@pytest.mark.parametrize(("think", "effort"), [(None, None), (False, "none"), ("high", "high")])
def test_think(path, think, effort):
    body = {"model": "m", "messages": HI, "prompt": "Hi", "think": think}
    assert translated(path, body)["effort"] == effort


def test_a_last_assistant_message_is_continued(server):
    history = [*HI, {"role": "assistant", "content": "AB"}]
    counts = [server.ollama.chat("tiny", m, options=SHORT).prompt_eval_count for m in (HI, history)]
    assert counts[1] == counts[0] + 2


def test_format(server):
    options = {"logit_bias": {str(END_OF_TURN): 100, str(ord("}")): 50}, "num_predict": 200}
    schema = Capital.model_json_schema()
    answer = server.ollama.chat("tiny", HI, format=schema, options=options)
    Capital.model_validate_json(answer.message.content)
    for raw in (False, True):
        answer = server.ollama.generate("tiny", "Hi", format="json", raw=raw, options=options)
        assert json.loads(answer.response) == {}
        answer = server.ollama.generate("tiny", "Hi", format=schema, raw=raw, options=options)
        Capital.model_validate_json(answer.response)
    assert (
        server.ollama.generate("tiny", "Hi", format="", options=SHORT | ONLY_A).response == "AAAA"
    )


def test_generate_uses_the_template_unless_it_is_raw(server):
    system = [{"role": "system", "content": "Be brief."}]
    talk = server.ollama.chat("tiny", system + HI, options=SHORT)
    *parts, last = server.ollama.generate(
        "tiny", "Hi", system="Be brief.", options=SHORT, stream=True
    )
    assert "".join(part.response for part in parts) == talk.message.content
    assert last.prompt_eval_count == talk.prompt_eval_count
    plain = {"model": "tiny", "prompt": "Hi", "max_tokens": 4, "temperature": 0}
    plain = server.post("/v1/completions", plain).expect()
    for fields in ({"raw": True}, {"template": "{{ .Prompt }}"}):
        answer = server.ollama.generate("tiny", "Hi", options=SHORT, **fields)
        assert answer.response == plain["choices"][0]["text"]
        assert answer.prompt_eval_count == plain["usage"]["prompt_tokens"]


def test_a_suffix_makes_a_gap_to_fill(server):
    assert "insert" in server.ollama.show("coder").capabilities
    answer = server.ollama.generate("coder", "AB", suffix="CDE", options=SHORT)
    plain = {"model": "coder", "prompt": "AB", "suffix": "CDE", "max_tokens": 4, "temperature": 0}
    plain = server.post("/v1/completions", plain).expect()
    assert answer.response == plain["choices"][0]["text"]
    assert answer.prompt_eval_count == plain["usage"]["prompt_tokens"]
    at_the_top = server.ollama.generate("coder", "", suffix="CDE", options=SHORT)
    assert at_the_top.prompt_eval_count == answer.prompt_eval_count - 2


def test_logprobs(server):
    asked = {"options": SHORT, "logprobs": True, "top_logprobs": 2}
    whole = server.ollama.chat("tiny", HI, **asked)
    parts = server.ollama.generate("tiny", "Hi", stream=True, **asked)
    for entries in (whole.logprobs, [entry for part in parts for entry in part.logprobs or []]):
        assert "".join(entry.token for entry in entries) == whole.message.content
        assert all(len(entry.top_logprobs) == 2 and entry.logprob < 0 for entry in entries)


def test_a_picture_comes_before_its_text(server):
    picture = media.noise(1)
    parts = [media.chat_part(picture), {"type": "text", "text": "Hi"}]
    asked = chat(model="eye", messages=[{"role": "user", "content": parts}], temperature=0)
    expected = server.post(CHAT, asked).expect()
    images = [media.saved(picture)]
    talk = server.ollama.chat("eye", [HI[0] | {"images": images}], options=SHORT)
    lone = server.ollama.generate("eye", "Hi", images=images, options=SHORT)
    assert talk.message.content == lone.response == expected["choices"][0]["message"]["content"]
    assert talk.prompt_eval_count == lone.prompt_eval_count == expected["usage"]["prompt_tokens"]


def test_a_picture_that_cannot_be_read_fails_only_the_newest_message(server):
    shown = HI[0] | {"images": [media.encoded(media.noise(1))]}
    assert post(server, messages=[shown]).expect(400)["param"] == "messages[0].images[0]"
    assert post(server, "/api/generate", images=shown["images"]).expect(400)["param"] == "images[0]"
    post(server, messages=[shown, {"role": "assistant", "content": "No."}, *HI]).expect()


def test_what_has_no_effect_is_named(server):
    quiet = post(server, keep_alive=-1, truncate=False, options=SHORT | {"num_ctx": 2048})
    assert quiet.headers["X-Roomd-Ignored"] is None
    options = SHORT | {"num_gpu": 0, "num_ctx": 1 << 20}
    loud = post(server, think=True, tools=TOOLS, truncate=True, options=options)
    assert set(loud.headers["X-Roomd-Ignored"].split(", ")) == {
        "think",
        "tools",
        "truncate",
        "options.num_gpu",
        "options.num_ctx",
    }


def test_num_ctx_never_reloads(server):
    pid = engine_pid(server)
    for tokens in (16, 2048, 512, 1 << 20):
        server.ollama.chat("tiny", HI, options=SHORT | {"num_ctx": tokens})
        server.ollama.generate("tiny", options={"num_ctx": tokens})
    assert room.model(server, "tiny")["pid"] == pid


def test_embed(server):
    texts = ["The cat sits.", "An engine"]
    expected = server.openai.embeddings.create(model=EMBEDDER, input=texts)
    answer = server.ollama.embed(EMBEDDER, texts)
    assert answer.embeddings == [pytest.approx(entry.embedding) for entry in expected.data]
    assert answer.prompt_eval_count == expected.usage.prompt_tokens
    assert answer.total_duration > answer.load_duration
    old = server.ollama.embeddings(EMBEDDER, texts[0]).embedding
    assert old == pytest.approx(answer.embeddings[0], abs=1e-4)
    (short,) = server.ollama.embed(EMBEDDER, texts[0], dimensions=8).embeddings
    assert len(short) == 8 and sum(value**2 for value in short) == pytest.approx(1)


def test_embed_cuts_unless_told_not_to(server):
    assert server.ollama.embed(EMBEDDER, "cat " * 600).prompt_eval_count == 512
    assert len(server.ollama.embeddings(EMBEDDER, "cat " * 600).embedding) == 384
    with pytest.raises(ollama.ResponseError, match="context length"):
        server.ollama.embed(EMBEDDER, "cat " * 600, truncate=False)


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        ("/api/chat", {"messages": "Hi"}, "messages"),
        ("/api/chat", {"messages": [{"role": "king"}]}, "messages[0].role"),
        ("/api/chat", {"messages": [{"role": "user", "content": 1}]}, "messages[0].content"),
        ("/api/chat", {"messages": [{"role": "user", "images": [1]}]}, "messages[0].images[0]"),
        ("/api/chat", {"tools": [{"type": "function"}]}, "tools[0].function"),
        ("/api/chat", {"format": "yaml"}, "format"),
        ("/api/chat", {"options": []}, "options"),
        ("/api/chat", {"options": {"top_p": 2}}, "options.top_p"),
        ("/api/chat", {"options": {"num_ctx": "8k"}}, "options.num_ctx"),
        ("/api/chat", {"options": {"tfs_z": 0.5}}, "options.tfs_z"),
        ("/api/chat", {"keep_alive": "soon"}, "keep_alive"),
        ("/api/chat", {"keep_alive": "1h30"}, "keep_alive"),
        ("/api/chat", {"keep_alive": True}, "keep_alive"),
        ("/api/chat", {"model": EMBEDDER}, "model"),
        ("/api/generate", {"prompt": [1]}, "prompt"),
        ("/api/generate", {"context": [1]}, "context"),
        ("/api/generate", {"template": "{{ .Prompt }}!"}, "template"),
        ("/api/generate", {"raw": True, "system": "Be brief."}, "system"),
        ("/api/generate", {"suffix": "!"}, "suffix"),
        ("/api/embed", {"input": "a"}, "model"),
    ],
)
def test_bad_input_names_its_field(server, path, fields, param):
    error = post(server, path, **fields).expect(400)
    assert (error["param"], type(error["error"])) == (param, str)


def test_every_failure_has_ollamas_shape(server):
    for answer, status in [
        (post(server, model="absent"), 404),
        (post(server, model="absent", messages=[]), 404),
        (server.post("/api/chat", b"{"), 400),
        (server.post("/api/show", {}), 400),
        (server.get("/api/chat"), 405),
        (server.post("/api/create", {"model": "new"}), 404),
        (server.get("/api/tags", headers={"Origin": "http://example.com"}), 403),
    ]:
        assert isinstance(answer.expect(status)["error"], str)


def test_the_refusal_is_the_same(roomd, tiny_model, embedding_model):
    full = roomd(tiny_model, embedding_model, memory_limit="1MiB")
    expected = room.refusal(full.post(CHAT, chat()))
    for answer in (
        post(full, stream=True),
        post(full, "/api/generate"),
        post(full, "/api/generate", prompt=""),
        post(full, "/api/embed", model=EMBEDDER, input="a"),
        post(full, "/api/embeddings", model=EMBEDDER),
    ):
        error = answer.expect(503)
        assert error.keys() == expected.keys() - {"message"} | {"error"}
        assert error["error"].startswith(f"no room: {error['over_budget_bytes']} bytes over budget")
        assert answer.headers["x-should-retry"] == "false"
    with pytest.raises(ollama.ResponseError, match=r"^no room: \d+ bytes"):
        full.ollama.chat("tiny", HI)
