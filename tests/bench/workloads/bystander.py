"""A small request and a stream, beside each row of bench/disturbances.py. The target: the request
takes at most twice its lone time and 0.5 s, and the stream keeps moving.

The models have random weights and compute little, so that what is timed is roomd's own work.
Only `heavy` computes enough to show how many of its passes a request waits for."""

import contextlib
import http.client
import json
import select
import selectors
import shlex
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import harness
from bench.case import Case
from bench.disturbances import LEASE, TABLE, Call, Manner, chat, run_with_test_packages
from bench.workloads.tools import TEMPLATE
from harness.facts import with_infill
from harness.greed import WIDE
from harness.ollama_store import OllamaStore

KEY = "bench"
HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
CONTEXT = 32768
SLACK_MS = 500
LONE_TRIES = 9
PAUSE_S = 0.02
TIMEOUT_S = 600
STREAM = chat(stream=True, max_tokens=500, ignore_eos=True)
SMALL = (chat(max_tokens=4), 200)
# On one thread, a pass takes about a tenth of SLACK_MS.
HEAVY = {"width": 256, "feed_forward": 1024, "layers": 1}
SLOW_TEMPLATE = (
    "{% if messages | length > 999 %}{% for a in range(99999) %}{% for b in range(99999) %}"
    "{% endfor %}{% endfor %}{% endif %}{% for m in messages %}{{ m.content }}{% endfor %}"
)
THINKING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.reasoning_content %}<think>\n"
    "{{ m.reasoning_content }}\n</think>\n{% endif %}{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)
GO_TEMPLATE = "{{ range .Messages }}{{ .Role }}: {{ .Content }}<|im_end|>{{ end }}assistant: "
# Passes the log on until the port is known, and then holds the pipe without reading it.
UNREAD_LOG = ["bash", "-c", """exec "$@" 2> >(sed '/listening on/q' >&2; exec sleep 3600)""", "-"]


def write_projector(path, kind):
    run_with_test_packages(f"from harness.media import *; write_projector({str(path)!r}, {kind})")
    return path


def write_adapter(path):
    run_with_test_packages(f"from harness.adapters import *; write_adapter({str(path)!r})")
    return path


def write_settings(setup):
    """Every model that a row may name. Each loads only if it is asked for."""
    folder = Path(tempfile.mkdtemp(dir=setup.folder))
    setup.real_model()  # fetches the reranker too

    def tiny(name, **options):
        options = {"ascii": True, "context": CONTEXT, "seed": len(list(folder.iterdir()))} | options
        return harness.write_model(folder / name / f"{name}.gguf", **options)

    def template(name, text):
        (folder / f"{name}.jinja").write_text(text)
        return folder / f"{name}.jinja"

    plain = tiny("plain")
    double = [sys.executable, "-IS", str(harness.ROOT / "tests/doubles/http_engine.py")]
    failing = "echo Resource temporarily unavailable >&2; exit 1"
    models = {
        "bench": {
            "path": with_infill(plain, folder / "bench.gguf"),
            "chat_template": template("tools", TEMPLATE),
            "pinned": "on",
        },
        "high": {"path": tiny("high"), "priority": 10},
        "low": {"path": tiny("low"), "priority": -10},
        "other": {"path": tiny("other"), "priority": 10},
        "many": {"path": tiny("many"), "parallel": 128, "context": 256},
        "slow": {"path": plain, "chat_template": template("slow", SLOW_TEMPLATE)},
        "thinker": {"path": plain, "chat_template": template("thinking", THINKING_TEMPLATE)},
        "tuned": {"path": plain, "lora": write_adapter(folder / "adapter.gguf")},
        "embed": {"path": tiny("embed"), "pooling": "mean", "context": 2048},
        "heavy": {"path": tiny("heavy", **HEAVY), "pooling": "mean", "context": 2048},
        "rows": {"path": tiny("rows"), "pooling": "none", "context": 2048},
        "wide": {"path": tiny("wide", **WIDE), "pooling": "mean", "context": 2048},
        "rank": {"path": harness.RERANK_MODEL, "context": 512},
        "eye": {
            "path": tiny("eye", kind="hybrid"),
            "mmproj": write_projector(folder / "mmproj-eye.gguf", "grid"),
        },
        "ear": {
            "path": tiny("ear"),
            "mmproj": write_projector(folder / "mmproj-ear.gguf", "hearing"),
        },
        "outside": {"command": f"{shlex.join(double)} ${{PORT}}", "host_bytes": "64M"},
        "broken": {"command": f"sh -c '{failing}' ${{PORT}}", "host_bytes": "64M", "max_wait": 0},
    }
    for i in range(20):
        text = TEMPLATE.replace("tool_call>", f"call{i}>")
        models[f"fresh{i}"] = {"path": plain, "chat_template": template(f"fresh{i}", text)}
    (folder / "keys").write_text(KEY)
    store = OllamaStore(folder / "ollama")
    store.add(
        "stored:latest", model=tiny("stored", template=template("none", "")), template=GO_TEMPLATE
    )
    sections = {
        "roomd": {"api_key_file": folder / "keys", "context": CONTEXT, "models": store.path}
    }
    sections |= {f"model {name}": settings for name, settings in models.items()}
    return "".join(
        f"[{title}]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())
        for title, settings in sections.items()
    )


def start(setup, config, row):
    settings = {"backend": setup.backend, "threads": setup.threads or 1, "models": None}
    settings |= row.settings
    roomd = partial(harness.Roomd, config=config, **settings)
    limit_bytes = None
    if row.room_for:
        with roomd(tempfile.mkdtemp(dir=setup.folder)) as sizer:
            plan = sizer.get("/models/high/plan", headers=HEADERS).expect()
        limit_bytes = int(plan["required_bytes"] * (row.room_for + 1.5))
    prefix = () if row.log_is_read else UNREAD_LOG
    return roomd(tempfile.mkdtemp(dir=setup.folder), prefix=prefix, memory_limit=limit_bytes)


def encode(call):
    """The whole request, made before the clock runs."""
    body = json.dumps(call.body).encode() if isinstance(call.body, dict) else call.body
    headers = {"Host": "127.0.0.1", "Content-Length": call.unsent_bytes or len(body)}
    headers |= {} if call.unsent_bytes else HEADERS
    headers |= {"Content-Type": call.content_type} if call.content_type else {}
    lines = [f"{call.method} {call.path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
    return "\r\n".join([*lines, "\r\n" if call.ends_head else ""]).encode() + body


def send(server, request):
    connection = server.connect()
    connection.settimeout(TIMEOUT_S)
    with contextlib.suppress(ConnectionError):  # a refusal may come before the body has gone
        connection.sendall(request)
    return connection


def begin_answer(connection, statuses):
    answer = http.client.HTTPResponse(connection)
    answer.begin()
    assert answer.status in statuses, f"status {answer.status}: {answer.read(2000)!r}"
    return answer


def exchange_ms(server, statuses, request):
    start_s = time.perf_counter()
    with send(server, request) as connection, begin_answer(connection, statuses) as answer:
        answer.read()
    return 1000 * (time.perf_counter() - start_s)


def keep_coming_back(server, statuses, requests, least_s):
    with selectors.DefaultSelector() as crowd:
        try:
            for request in requests:
                crowd.register(send(server, request), selectors.EVENT_READ, request)
            end_s = time.monotonic() + least_s
            while time.monotonic() < end_s:
                for key, _ in crowd.select(PAUSE_S):
                    with crowd.unregister(key.fileobj).fileobj as connection:
                        if key.data.partition(b"\r\n\r\n")[1]:  # a whole head is owed an answer
                            begin_answer(connection, statuses).close()
                    crowd.register(send(server, key.data), selectors.EVENT_READ, key.data)
        finally:
            for key in crowd.get_map().values():
                key.fileobj.close()


def disturb(server, row, statuses, requests, least_s):
    end_s = time.monotonic() + least_s
    if row.manner is Manner.READS:
        with ThreadPoolExecutor(row.at_once) as pool:
            while time.monotonic() < end_s:
                list(pool.map(partial(exchange_ms, server, statuses), requests))
        return
    if row.manner is Manner.COMES_BACK:
        keep_coming_back(server, statuses, requests, least_s)
        return
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(send(server, request)) for request in requests]
        if row.manner is Manner.LEAVES_UNREAD:
            for connection in connections:
                stack.enter_context(begin_answer(connection, statuses))
        time.sleep(least_s)
        if row.manner is Manner.GIVES_UP:
            for connection in select.select(connections, [], [], 0)[0]:
                begin_answer(connection, statuses).close()


def keep_streaming(server, flowing, disturbed, over):
    """Returns the longest silence in ms, from when `disturbed` is set. It keeps one connection, as
    a client that was there first, and the wait for its next answer counts as silence."""
    request = encode(STREAM)
    worst_s = 0
    with server.connect() as connection:
        last_s = time.perf_counter()
        while not over.is_set():
            connection.sendall(request)
            with begin_answer(connection, [200]) as answer:
                for line in answer:
                    assert not line.startswith(b'data: {"error"'), line
                    if line.startswith(b"data: {"):
                        now_s = time.perf_counter()
                        worst_s = max(worst_s, now_s - last_s) if disturbed.is_set() else 0
                        last_s = now_s
                        flowing.set()
    return 1000 * worst_s


def small_request(server, row):
    call, status = row.small or SMALL
    if call.path == LEASE:
        body = {"name": "job", "host_bytes": 1, "ttl_seconds": TIMEOUT_S}
        lease = server.post("/leases", body, headers=HEADERS).expect(201)
        call = Call(f"/leases/{lease['id']}", call.body, call.method)
    return partial(exchange_ms, server, [status], encode(call))


def measure(row, size, least_s, server):
    for name in ("bench", *row.loaded):
        server.post(f"/models/{name}/load", headers=HEADERS).expect()
    ask = small_request(server, row)
    requests = [encode(call) for call in row.calls(size)]
    statuses = row.statuses if size == 1 else row.tenfold
    flowing, disturbed, over = (threading.Event() for _ in range(3))
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        stack.callback(over.set)
        stream = pool.submit(keep_streaming, server, flowing, disturbed, over)
        harness.wait_until(lambda: flowing.is_set() or stream.done(), "the stream")
        lone_ms = statistics.median(ask() for _ in range(LONE_TRIES))
        disturbed.set()
        disturbance = pool.submit(disturb, server, row, statuses, requests, least_s * row.periods)
        worst_ms = ask()
        while not disturbance.done():
            time.sleep(PAUSE_S)
            worst_ms = max(worst_ms, ask())
        disturbance.result()
    return {
        "lone, ms": lone_ms,
        "worst, ms": worst_ms,
        "worst, % of the target": 100 * worst_ms / (2 * lone_ms + SLACK_MS),
        "worst gap in the stream, ms": stream.result(),
    }


def cases(setup):
    config = write_settings(setup)
    for row in TABLE:
        for size in (1, 10) if row.tenfold else (1,):
            title = f"bystander: {row.title}" + (", ten times that" if size > 1 else "")
            servers = {"roomd": partial(start, setup, config, row)}
            yield Case(title, servers, partial(measure, row, size, 0.2 if setup.quick else 2))
