"""/metrics, /openapi.json and the page's files, as far as no outside tool is needed."""

import os
import re
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import BUILD, ROOT, run, wait_until
from harness.machine import GIB, Machine
from harness.room import ask, budget, events, lease, load, model, refusal, wait_for_queue


def scrape(server):
    """Returns value(name, **labels), which is None where there is no such sample."""
    answer = server.get("/metrics")
    assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    samples = [s for family in text_string_to_metric_families(answer.text) for s in family.samples]
    values = {(s.name, frozenset(s.labels.items())): s.value for s in samples}
    assert len(values) == len(samples), "a series appears twice"
    return lambda name, **labels: values.get((f"roomd_{name}", frozenset(labels.items())))


def test_terms_are_those_of_the_budget(roomd, tiny_model, tmp_path):
    machine = Machine(tmp_path / "root")
    gpu = machine.add_gpu(gtt_used=20 * GIB)
    server = roomd(tiny_model, probe_root=machine)
    need = load(server, "tiny").expect()["required_bytes"]
    lease(server, device=8 * GIB, host=GIB, held_device_bytes=3 * GIB).expect(201)
    refusal(lease(server, host=500 * GIB))

    for name in ("gtt", "host"):
        term = budget(server)["terms"][name]
        parts = ("model", "lease", "unowned", "reserve", "headroom")
        assert sum(term[f"{part}_bytes"] for part in parts) == term["total_bytes"]
    value = scrape(server)
    assert value("term_headroom_bytes", term="gtt") == 94 * GIB
    assert value("term_lease_bytes", term="gtt") == 8 * GIB
    assert value("term_lease_bytes", term="host") == 9 * GIB
    assert value("term_model_bytes", term="host") == need
    assert value("headroom_bytes") == value("term_headroom_bytes", term="host")
    assert [value("term_binding", term=term) for term in ("gtt", "host")] == [0, 1]
    assert [value("refusals_total", term=term) for term in ("gtt", "host")] == [0, 1]
    assert 0 < value("model_peak_bytes", model="tiny") <= need
    assert value("model_required_bytes", model="tiny") == need
    assert value("leases") == value("models", state="ready") == 1
    assert value("events_total", kind="ready") == value("load_duration_seconds_count") == 1

    machine.make_unreadable(gpu.counter("gtt_used"))
    wait_until(lambda: scrape(server)("health", status="degraded"))
    value = scrape(server)
    assert value("term_state", term="gtt", state="unreadable") == 1
    assert value("term_headroom_bytes", term="gtt") is None

    machine.set(available=0)
    wait_until(lambda: server.get("/budget/history").json["lowest_headroom_bytes"][-1] < 0)


def test_traffic_is_counted_under_an_escaped_name(roomd, tiny_model):
    name = 'a"} 1 \\n é'
    server = roomd()
    server.add_model(tiny_model, name)
    usages = [ask(server, name, prompt="1" * 40).read().expect()["usage"] for _ in range(2)]
    ask(server, "missing").read().expect(404)
    ask(server, name, prompt="1" * 4000).read().expect(400)
    server.get("/no/such/route").expect(404)

    value = scrape(server)
    cached = usages[1]["prompt_tokens_details"]["cached_tokens"]
    assert value("tokens_total", model=name, kind="cached") == cached > 0
    assert value("tokens_total", model=name, kind="prompt") == 2 * usages[0]["prompt_tokens"]
    assert value("tokens_total", model=name, kind="generated") == 4
    assert value("inference_requests_total", model=name, outcome="failed") == 1
    assert value("inference_requests_total", model="missing", outcome="failed") is None
    assert value("first_token_seconds_bucket", model=name, le="+Inf") == 2
    whole = value("inference_duration_seconds_sum", model=name)
    assert 0 < value("first_token_seconds_sum", model=name) <= whole
    route = {"method": "POST", "route": "/v1/completions"}
    assert value("http_requests_total", **route, status="200") == 2
    assert value("http_requests_total", method="other", route="other", status="404") == 1

    pid = model(server, name)["pid"]
    os.kill(pid, signal.SIGSTOP)
    with ask(server, name):
        wait_until(lambda: scrape(server)("model_requests", model=name))
    wait_until(lambda: scrape(server)("http_requests_total", **route, status="499"))
    os.kill(pid, signal.SIGCONT)
    assert scrape(server)("inference_requests_total", model=name, outcome="cancelled") == 1


def test_the_queue_is_shown_and_model_labels_are_bounded(roomd, tiny_model):
    server = roomd(memory_limit="1MiB")
    for number in range(70):
        os.link(tiny_model, server.models_dir / f"m{number}.gguf")
    for number in range(70):
        refusal(ask(server, f"m{number}").read())
    lease(server, host=1 << 20).expect(201)
    with server.send("POST", "/leases", {"name": "next", "host_bytes": 1, "wait_seconds": 600}):
        wait_for_queue(server, 1)
        value = scrape(server)
    assert value("queue_depth", **{"for": "room"}) == 1
    assert value("inference_requests_total", model="m63", outcome="failed") == 1
    assert value("inference_requests_total", model="m64", outcome="failed") is None
    assert value("inference_requests_total", model="", outcome="failed") == 6


def test_the_budget_lists_each_model_once_and_a_plan_is_no_refusal(roomd, tiny_model):
    server = roomd(tiny_model, memory_limit="1MiB", config="[model tiny]\nalias = small\n")
    [unasked] = budget(server)["models"]
    assert (unasked["id"], unasked["state"]) == ("tiny", "unloaded")
    assert unasked["required_bytes"] is None
    refusal(server.get("/models/small/plan"))
    assert budget(server)["models"] == [unasked]
    assert events(server, "refused") == []


@pytest.fixture(scope="module")
def locked(module_roomd, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_text("sk-test\n")
    return module_roomd(api_key_file=keys)


def test_the_document_lists_the_routes_of_the_table(locked):
    document = locked.get("/openapi.json", headers={"x-api-key": "sk-test"}).expect()
    documented = {
        (method.upper(), path.replace("{id}", "*"), "public" if "security" in about else "keyed")
        for path, methods in document["paths"].items()
        for method, about in methods.items()
    }
    table = run([BUILD / "tests/tools/list_routes"]).stdout.splitlines()
    assert documented == {tuple(line.split()) for line in table}
    version = run([BUILD / "roomd", "--version"]).stdout.split()[1]
    assert document["info"]["version"] == version


def test_the_page_needs_no_key_and_its_data_does(locked):
    for file in (ROOT / "server/page").iterdir():
        if file.suffix in (".html", ".css", ".js", ".svg"):
            answer = locked.get("/" if file.name == "index.html" else f"/page/{file.name}")
            assert answer.body == file.read_bytes()
            assert answer.headers["Content-Security-Policy"].startswith("default-src 'none';")
    locked.get("/page/page.c").expect(404)
    for path in ("/metrics", "/budget/history", "/openapi.json"):
        locked.get(path).expect(401)


def test_the_rules_and_the_manual_name_real_metrics(tiny_server):
    served = set(re.findall(r"# TYPE (\w+)", tiny_server.get("/metrics").text))

    def named(path):
        names = re.findall(r"\broomd_[a-z_]+", (ROOT / path).read_text())
        return {name.removesuffix("_bucket") for name in names}

    assert named("config/alerts.yml") <= served
    assert named("docs/operating.md") == served
