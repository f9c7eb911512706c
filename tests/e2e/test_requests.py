"""Every request has an id, a record and one log line, whatever its route and however it ends."""

import json
import os
import signal
import time

import pytest

from harness import run, wait_until
from harness.answers import CHAT, COMPLETIONS, chat, completion, engine_pid, frozen
from harness.records import hog, line_of, record_of, running, wait_for_state
from harness.room import busy, plan
from harness.roomctl import ROOMCTL
from test_external import order, section
from test_monitoring import scrape
from test_reload import reload

SECRET = "the secret recipe"
SAID = [{"role": "user", "content": SECRET}]
BODIES = {
    CHAT: chat(messages=SAID),
    COMPLETIONS: completion(prompt=SECRET),
    "/v1/messages": chat(messages=SAID),
    "/v1/responses": {"model": "tiny", "input": SECRET, "max_output_tokens": 4},
    "/api/chat": {"messages": SAID, "options": {"num_predict": 4}},
    "/api/generate": {"prompt": SECRET, "options": {"num_predict": 4}},
    "/chat/completions": chat(messages=SAID),
    "/completion": {"prompt": SECRET, "n_predict": 4},
    "/responses": {"input": SECRET, "max_output_tokens": 4},
}
PARTS = ("queue_ms", "load_ms", "prompt_ms", "predicted_ms")


@pytest.fixture(scope="module")
def server(module_roomd, tiny_model, embedding_model, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "rude.jinja"
    template.write_text("{{ raise_exception('I will not say ' + messages[-1].content) }}")
    config = section() + f"[model rude]\npath = {tiny_model}\nchat_template = {template}\n"
    config += f"[model embedder]\npath = {embedding_model}\n[model tiny]\nalias = small\n"
    return module_roomd(tiny_model, config=config, parallel=1, log_level="info")


def wait_for_time(server, path, state, name):
    """The timings of a running request, once that one of them has passed 300 ms."""

    def found():
        timings = [
            r["timings"] for r in running(server) if (r["path"], r["state"]) == (path, state)
        ]
        return next((each for each in timings if each[name] > 300), None)

    return wait_until(found, state)


def ctl(server, *words):
    return run([ROOMCTL, "--url", server.url, *words]).stdout


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", BODIES)
def test_each_dialect_leaves_one_line_and_a_record(server, path, stream):
    body = BODIES[path] | {"model": "small", "stream": stream}
    response = server.post(path, body, headers={"User-Agent": "agent/1.0"})
    record = record_of(server, response)
    line = line_of(server, record["id"])
    assert record["id"] in response.text or path in ("/api/chat", "/api/generate", "/completion")
    assert (record["state"], record["cause"], record["finish"]) == ("done", None, "length")
    assert record["client"] == {"address": "127.0.0.1", "agent": "agent/1.0", "key": None}
    assert record["prompt_tokens"] == record["cached_tokens"] + record["prefilled_tokens"] > 0
    assert record["generated_tokens"] == 4
    wanted = {"method": "POST", "path": path, "status": "200", "model": "tiny"}
    wanted |= {"client": "127.0.0.1", "agent": "agent/1.0"}
    wanted |= {name: str(record[name]) for name in record if name.endswith("_tokens")}
    del wanted["prefilled_tokens"]
    assert line.items() >= wanted.items()
    for name in ("total_ms", "queue_ms", "load_ms", "prompt_per_second", "predicted_per_second"):
        assert float(line[name]) == pytest.approx(record["timings"][name], abs=0.06)
    assert SECRET not in server.log + server.get("/requests").text


def test_the_official_clients_show_the_id(server):
    for answer in (
        server.openai.chat.completions.create(**chat()),
        server.anthropic.messages.create(**chat()),
    ):
        assert record_of(server, answer._request_id)["generated_tokens"] == 4


def test_embeddings_have_a_rate(server):
    response = server.post("/v1/embeddings", {"model": "embedder", "input": ["one", "two"]})
    record = record_of(server, response)
    assert record["prefilled_tokens"] == response.expect()["usage"]["prompt_tokens"]
    assert record["timings"]["prompt_per_second"] > 0


@pytest.mark.parametrize(
    ("path", "body", "status", "cause", "name", "detail"),
    [
        (CHAT, b'{"model": ' + SECRET.encode(), 400, "invalid_request", None, None),
        (CHAT, chat(messages=[{"role": SECRET}]), 400, "invalid_request", "tiny", "messages[0]"),
        (CHAT, chat(model="rude", messages=SAID), 400, "invalid_request", "rude", None),
        ("/v1/messages", chat(model="nobody"), 404, "model_not_found", "nobody", "nobody"),
        ("/v1/v1/completions", {}, 404, "route_not_found", None, "base URL"),
        (COMPLETIONS, completion(prompt="A" * 9000), 400, "context_length_exceeded", "tiny", "900"),
    ],
    ids=["json", "field", "template", "model", "route", "length"],
)
def test_a_refusal_has_its_cause_but_no_text(server, path, body, status, cause, name, detail):
    record = record_of(server, server.post(path, body))
    line = line_of(server, record["id"])
    assert (record["state"], record["status"], record["cause"]) == ("failed", status, cause)
    assert (line["status"], line["cause"], line.get("model")) == (str(status), cause, name)
    assert detail is None or detail in line["detail"]
    assert SECRET not in server.log + server.get("/requests").text


def test_polling_is_not_logged_but_a_wrong_address_is(server):
    polled = server.get("/budget").headers["X-Request-Id"]
    missing = record_of(server, server.get("/no/such/route"))
    assert line_of(server, missing["id"])["cause"] == "route_not_found"
    assert polled not in server.log + server.get("/requests").text


def test_outside_text_cannot_pass_for_a_field(server):
    forged = 'x" status=200 \\ \x1b[31m\ninfo: forged ' + "é" * 300
    response = server.post(CHAT, chat(model=forged), headers={"User-Agent": '" status=200 \\'})
    record = record_of(server, response)
    line = line_of(server, record["id"])
    assert (line["status"], line["agent"]) == ("404", '" status=200 \\')
    assert line["model"] == record["model"] and line["model"].startswith('x" status=200 \\  [31m ')
    assert "\x1b" not in server.log + ctl(server, "requests")


@pytest.mark.parametrize("stream", [False, True])
def test_timings_add_up_to_the_wall_time(server, stream):
    server.post("/models/tiny/unload").expect()
    sent_s = time.monotonic()
    cold = server.post(CHAT, chat())
    wall_ms = 1000 * (time.monotonic() - sent_s)
    assert cold.expect()["timings"]["load_ms"] > 0
    assert sum(cold.json["timings"][name] for name in PARTS) < wall_ms
    with frozen(engine_pid(server)):
        held = server.send("POST", CHAT, chat(stream=stream, n=3))
        wait_for_time(server, CHAT, "preparing", "queue_ms")
    warm = (held.chunks()[-1] if stream else held.read().expect())["timings"]
    assert warm["queue_ms"] > 300 and warm["load_ms"] == 0
    for response, timings in ((cold, cold.json["timings"]), (held, warm)):
        recorded = record_of(server, response)["timings"]
        assert [timings[name] for name in PARTS] == [recorded[name] for name in PARTS]
        until_sent = recorded["total_ms"] - recorded["send_ms"]
        assert sum(timings[name] for name in PARTS) == pytest.approx(until_sent)


def test_ollamas_durations_are_those_of_the_record(server):
    server.post("/models/tiny/unload").expect()
    response = server.post("/api/chat", BODIES["/api/chat"] | {"model": "tiny", "stream": False})
    answer, timings = response.expect(), record_of(server, response)["timings"]
    assert answer["load_duration"] / 1e6 == pytest.approx(timings["load_ms"], abs=0.01)
    assert timings["load_ms"] > 0
    whole_ms = sum(timings[name] for name in PARTS)
    assert answer["total_duration"] / 1e6 == pytest.approx(whole_ms, abs=0.01)


def test_a_load_by_request_is_timed_as_one(server):
    server.post("/models/tiny/unload").expect()
    record = record_of(server, server.post("/models/tiny/load"))
    assert record["model"] == "tiny" and record["timings"]["load_ms"] > 0


def test_a_wait_for_room_is_no_part_of_the_load(roomd, tiny_model):
    need = plan(roomd(tiny_model), "tiny")["required_bytes"]
    server = roomd(tiny_model, memory_limit=need * 3 // 2, max_wait=600)
    server.add_copy(tiny_model, "late")
    plan(server, "late")
    with busy(server, "tiny"):
        late = server.send("POST", COMPLETIONS, completion(model="late"))
        assert wait_for_time(server, COMPLETIONS, "waiting_for_room", "room_ms")["load_ms"] == 0
    timings = late.read().expect()["timings"]
    assert timings["queue_ms"] > 300 and timings["load_ms"] > 0


def test_a_wait_for_a_slot_shows_everywhere(server):
    with hog(server):
        first = wait_for_state(server, "generating")
        second = server.send("POST", CHAT, chat())
        wait_for_time(server, CHAT, "waiting_for_slot", "slot_ms")
        (waiting,) = server.get("/budget").expect()["waiting"]
        assert (waiting["name"], waiting["for"]) == ("tiny", "slot")
        assert waiting["waited_seconds"] >= 0.3
        metric = scrape(server)
        assert metric("queue_depth", **{"for": "slot"}) == 1
        assert metric("queue_oldest_seconds") >= 0.3
        status = ctl(server, "status")
        assert "model 'tiny', for slot" in status and "tiny waiting for slot" in status
        assert f"{first['id'][:8]} tiny generating" in ctl(server, "requests")
    assert second.read().expect()["timings"]["queue_ms"] > 300
    assert record_of(server, second)["timings"]["slot_ms"] > 300
    assert scrape(server)("slot_wait_seconds_sum", model="tiny") >= 0.3
    assert server.get("/budget").expect()["waiting"] == []

    left = record_of(server, first["id"])
    assert (left["state"], left["status"], left["cause"]) == ("cancelled", 499, "client_left")
    assert int(line_of(server, left["id"])["generated_tokens"]) == left["generated_tokens"] > 0


def test_an_answer_that_loses_its_slot_counts_its_tokens_once(roomd, tiny_model):
    server = roomd(tiny_model, parallel=2, context=512, kv_layout="unified", log_level="debug")
    body = completion(prompt=["A", "B"], max_tokens=400, ignore_eos=True)
    record = record_of(server, server.post(COMPLETIONS, body))
    server.wait_for_log("pausing a sequence")
    assert (record["prefilled_tokens"], record["generated_tokens"]) == (2, 800)


def test_a_client_that_leaves_a_stream(server):
    with server.stream(COMPLETIONS, completion(max_tokens=-1, n=128, ignore_eos=True)) as stream:
        next(iter(stream))
    record = record_of(server, stream)
    assert (record["state"], record["status"], record["cause"]) == ("cancelled", 200, "client_left")
    assert record["generated_tokens"] > 0


def test_a_client_that_never_sends_its_body(roomd):
    server = roomd(client_timeout="1s")
    with server.connect() as stalled:
        stalled.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
        server.wait_for_log("POST /v1/completions status=499 cause=client_timeout")


def test_a_stream_that_fails_after_its_200(server):
    pid = engine_pid(server)
    with server.stream(COMPLETIONS, completion(max_tokens=-1, n=128, ignore_eos=True)) as stream:
        next(iter(stream))
        os.kill(pid, signal.SIGKILL)
        assert "error" in stream.chunks()[-1]
    line = line_of(server, stream.headers["X-Request-Id"])
    assert (line["status"], line["cause"]) == ("200", "engine_failed")


USAGE = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}
ANTHROPIC = [
    {"message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 4, "output_tokens": 1}}},
    {"usage": {"output_tokens": 2}},
]
TIMINGS = {"cache_n": 4, "prompt_n": 5, "prompt_ms": 0.01, "predicted_n": 2, "predicted_ms": 0.02}


def as_events(*chunks):
    return {"send": "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)}


@pytest.mark.parametrize(
    "fields",
    [
        {"reply": {"usage": USAGE, "text": '"usage": {"prompt_tokens": 77}'}},
        as_events({"usage": None}, {"usage": USAGE}, {"usage": None}),
        as_events(*ANTHROPIC),
        as_events({"timings": TIMINGS}),
    ],
    ids=["whole", "stream", "anthropic", "llama-server"],
)
def test_an_external_engine_is_taken_at_its_word(server, fields):
    record = record_of(server, order(server, **fields).read())
    line = line_of(server, record["id"])
    counts = [line[f"{kind}_tokens"] for kind in ("prompt", "cached", "generated")]
    assert (line["model"], record["state"], counts) == ("ext", "done", ["9", "4", "2"])
    assert record["timings"]["external_ms"] > 0
    timed = "timings" in fields.get("send", "")
    assert record["timings"]["predicted_per_second"] == (100_000 if timed else 0)


def test_an_external_engine_that_refuses_or_is_left(server):
    refused = order(server, "/v1/audio/speech", status=418, reply={"error": SECRET}).read()
    line = line_of(server, refused.headers["X-Request-Id"])
    assert (line["status"], line["cause"]) == ("418", "external_error")
    with order(server, then="wait"):
        waiting = wait_for_state(server, "external")
    assert record_of(server, waiting["id"])["cause"] == "client_left"
    assert SECRET not in server.log


def test_only_the_latest_are_kept(roomd):
    server = roomd()
    ids = [server.post(CHAT, chat(model=f"m{i}")).headers["X-Request-Id"] for i in range(260)]
    wait_until(lambda: not running(server))
    kept = [each["id"] for each in server.get("/requests").expect()["recent"]]
    assert len(set(kept)) == 256 and ids[-1] in kept and ids[0] not in kept
    assert [each["id"] for each in server.get("/requests?recent=3").expect()["recent"]] == kept[:3]
    assert server.get("/requests?recent=x").expect(400)["error"]["param"] == "recent"
    assert ctl(server, "requests").count("POST /v1/chat") in (19, 20)
    assert len(json.loads(ctl(server, "requests", "--all", "--json"))["recent"]) == 256


def test_a_key_sees_only_figures_of_anothers_requests(roomd, tiny_model, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("alpha-key\nbeta-key\n")
    server = roomd(tiny_model, api_key_file=keys)
    alpha, beta = ({"headers": {"x-api-key": f"{name}-key"}} for name in ("alpha", "beta"))
    done = record_of(server, server.post(CHAT, chat(), **beta), **beta)
    record_of(server, server.post(CHAT, chat(model="private-name"), **beta), **beta)
    record_of(server, server.post("/private-path", **beta), **beta)
    assert done["own"] and done["client"]["key"] == 2
    assert line_of(server, done["id"])["key"] == "2"
    stranger = server.post(CHAT, chat(), headers={"x-api-key": "wrong-key"})
    assert line_of(server, stranger.headers["X-Request-Id"])["cause"] == "invalid_api_key"
    server.get("/requests").expect(401)

    keys.write_text("beta-key\nalpha-key\n")
    reload(server)
    assert record_of(server, done["id"], **beta) == done
    seen = server.get("/requests", **alpha)
    assert [each["status"] for each in seen.expect()["recent"]] == [404, 404, 200]
    hidden = ("id", "path", "client", "detail", "finish", "cache_miss")
    assert seen.json["recent"][-1] == {k: done[k] for k in done if k not in hidden} | {"own": False}
    assert "private" not in seen.text and "-key" not in server.log.replace("x-api-key", "")
