"""Observes the daemon's routes: their answers, errors, request fields and metrics."""

import json

from compat import facts
from compat.requests import FIELDS, PLAIN, TOOLS, with_one_field_broken
from harness import EMBEDDING_MODEL, RERANK_MODEL, Roomd, wait_until, write_model
from harness.answers import replay
from harness.facts import with_infill
from harness.machine import GIB, Machine
from harness.tool_use import SAID, TEMPLATE

GENERATING = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages")
CHAT = GENERATING[0]
CONFIG = """
memory_limit = 8GiB
speculation = off
[model tiny]
alias = small
context = 2048
pinned = true
[model huge]
path = models/tiny.gguf
context = 1024k
kv_layout = split
parallel = 256
[model giant]
command = true ${PORT}
host_bytes = 9GiB
[model crashing]
command = sh -c 'exit 1' ${PORT}
host_bytes = 1MiB
[model slow]
command = sh -c 'sleep 600' ${PORT}
host_bytes = 1MiB
[model late]
command = sh -c 'sleep 600' ${PORT}
host_bytes = 1MiB
ready_timeout = 50ms
"""


def start(folder, **settings):
    """A daemon on a made-up Strix Halo, so that every term of the budget has figures."""
    machine = Machine(folder / "machine")
    machine.add_gpu()
    machine.add_cgroup(limit=64 * GIB)
    (folder / "tools.jinja").write_text(TEMPLATE)
    tiny = write_model(folder / "tiny.gguf", ascii=True, template=folder / "tools.jinja")
    (folder / "broken.gguf").write_text("<html>")
    coder = with_infill(tiny, folder / "coder.gguf")
    models = (tiny, coder, folder / "broken.gguf", EMBEDDING_MODEL, RERANK_MODEL)
    server = Roomd(folder / "server", *models, config=CONFIG, probe_root=machine, **settings)
    server.machine = machine
    return server


def answers(server):
    def probe(method, path, body=None, note="", shown=None, **options):
        response = server.request(method, path, body, **options)
        return f"{method} {shown or path} {note}".strip(), facts.of_response(response)

    for path, body in PLAIN.items():
        yield probe("POST", path, body)
    for path in GENERATING:
        usage = {"stream_options": {"include_usage": True}} if "completions" in path else {}
        yield probe("POST", path, PLAIN[path] | usage | {"stream": True}, "streamed")
    for path in ("/chat/completions", "/completion"):
        yield probe("POST", path, PLAIN[path] | {"stream": True}, "streamed")
    for path in (
        *(CHAT, "/v1/completions", "/v1/embeddings", "/v1/rerank"),
        *("/api/chat", "/api/generate", "/chat/completions", "/completion", "/tokenize"),
    ):
        yield probe("POST", path, PLAIN[path] | next(iter(FIELDS[path].values())), "with options")
    # Random weights neither reason nor call, so a replay of a model's words stands in.
    for path, tools in TOOLS.items():
        body = PLAIN[path] | tools
        whole = json.loads(replay(path, body, TEMPLATE, [SAID]))
        yield f"POST {path} calling tools", facts.of_json(whole)
        events = replay(path, body | {"stream": True}, TEMPLATE, [SAID])
        yield f"POST {path} calling tools, streamed", facts.of_events(events)

    for path in (*GENERATING, "/v1/embeddings", "/api/chat", "/completion"):
        yield probe("POST", path, PLAIN[path] | {"model": 1}, "with a wrong field")
        yield probe("POST", path, PLAIN[path] | {"model": "none"}, "for an unknown model")
    for path in (*GENERATING, "/api/chat", "/completion"):
        yield probe("POST", path, PLAIN[path] | {"model": "huge"}, "refused")
        text = "7" * 3000
        long = {"prompt": text} if "prompt" in PLAIN[path] else {"input": text}
        long = (
            {"messages": [{"role": "user", "content": text}]} if "messages" in PLAIN[path] else long
        )
        yield probe("POST", path, PLAIN[path] | long, "past the context")
        yield probe("POST", path, PLAIN[path] | long | {"stream": True}, "past it, streamed")
    for model in ("broken", "crashing", "late"):
        yield probe("POST", CHAT, PLAIN[CHAT] | {"model": model}, f"for a {model} model")
    yield probe("POST", CHAT, b"{", "with malformed JSON")
    yield probe("POST", CHAT, b"{}", "compressed", headers={"Content-Encoding": "gzip"})
    yield probe("POST", CHAT, None, "too large", headers={"Content-Length": str(GIB)})
    yield probe("GET", CHAT)
    yield probe("GET", "/nowhere")
    yield probe("GET", "/budget", None, "for another host", headers={"Host": "a.example"})
    yield probe("GET", "/budget", None, "from a page", headers={"Origin": "https://a.example"})

    lease = "/leases/" + server.post("/leases", PLAIN["/leases"]).expect(201)["id"]
    yield probe("POST", "/leases", {"name": "all", "host_bytes": 8 * GIB - 1}, "refused")
    yield probe("PUT", lease, {"held_host_bytes": 1}, shown="/leases/{id}")
    for method in ("GET", "DELETE"):
        yield probe(method, lease, shown="/leases/{id}")
    yield probe("GET", lease, None, "after its release", "/leases/{id}")
    for action in ("unload", "load"):
        yield probe("POST", f"/models/tiny/{action}")
    wait_until(lambda: any(server.get("/budget/history").json["lowest_headroom_bytes"]))
    for path in (
        *("/", "/health", "/budget", "/budget/history", "/events?after=0", "/leases"),
        *("/v1/models", "/v1/models?client_version=1", "/v1/models/small"),
        *("/models/tiny/plan", "/models/tiny/plan?context=512", "/models/huge/plan"),
        "/models/giant/plan",
        *("/api/version", "/api/tags", "/api/ps", "/models", "/props", "/props?model=tiny"),
    ):
        yield probe("GET", path)
    yield probe("HEAD", "/health")
    paths = server.get("/openapi.json").expect()["paths"]
    yield "GET /openapi.json", {f"{key} {path}" for path in paths for key in paths[path]}


def request_fields(server):
    """Unknown fields are ignored, so only the 400 for a wrong type shows that a field is read."""
    lease = "/leases/" + server.post("/leases", PLAIN["/leases"]).expect(201)["id"]
    sizes = ("device_bytes", "host_bytes", "held_device_bytes", "held_host_bytes")
    renewal = dict.fromkeys(sizes, 1024) | {"ttl_seconds": 600, "wait_seconds": 1}
    cases = [("PUT /leases/{id}", "PUT", lease, renewal)] + [
        (f"POST {path} {name}", "POST", path, PLAIN[path] | fields)
        for path, sets in FIELDS.items()
        for name, fields in sets.items()
    ]
    for name, method, path, body in cases:
        status = server.request(method, path, body).status
        read = {
            f"reads {where}"
            for where, broken in with_one_field_broken(body)
            if server.request(method, path, broken).status == 400
        }
        yield name, {f"status {status}", *read}


def metrics(server):
    yield "GET /metrics", facts.of_metrics(server.get("/metrics").text)


def when_locked_full_or_blind(folder):
    folder.mkdir()
    (folder / "keys").write_text("key\n")
    key = {"headers": {"Authorization": "Bearer key"}}
    with start(folder, api_key_file=folder / "keys", max_queue=1) as server:
        yield "without the key", facts.of_response(server.get("/budget"))
        yield "/health without the key", facts.of_response(server.get("/health"))
        other_key = server.get("/leases", headers={"x-api-key": "key"})
        yield "with x-api-key", facts.of_response(other_key)
        with server.send("POST", CHAT, PLAIN[CHAT] | {"model": "slow"}, **key):
            wait_until(server.children)  # until then it waits for room
            waiting = wait_until(lambda: server.get("/budget", **key).json["waiting"])
            yield "a waiting request in /budget", facts.of_json(waiting, ".waiting")
            yield "a full queue", facts.of_response(server.post(CHAT, PLAIN[CHAT], **key))
        server.machine.make_unreadable(server.machine.meminfo)

        def degraded():
            server.get("/budget", **key)
            health = server.get("/health")
            return health.json["reasons"] and health

        yield "/health when degraded", facts.of_response(wait_until(degraded))


def observe(folder):
    with start(folder) as server:
        return {
            "answers": dict(answers(server)) | dict(when_locked_full_or_blind(folder / "locked")),
            "request_fields": dict(request_fields(server)),
            "metrics": dict(metrics(server)),
        }
