"""The status page in headless Chromium, against a real daemon."""

import json
import os
import shutil
import signal

import pytest

from harness import free_port, media, wait_until
from harness.answers import CHAT, chat
from harness.browser import Browser, Tab
from harness.machine import GIB, Machine
from harness.records import hog
from harness.room import ask, budget, busy, events, lease, load, loaded, model, plan, refusal

pytestmark = pytest.mark.monitoring

HOSTILE = "<img src=x onerror=\"document.title='owned'\"> &amp; #?%41 " + "W" * 60


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("browser"))
    yield browser
    browser.close()


@pytest.fixture
def visit(browser, roomd):
    """visit(server) opens its page. The test fails on a script error or an outside request."""
    opened = []

    def open_page(server):
        opened.append((Tab(browser, server.url), server.url))
        return opened[-1][0]

    yield open_page
    for tab, url in opened:
        errors, requests = tab.errors(), tab.requests()
        tab.close()
        assert errors == []
        assert [each for each in requests if not each.startswith((f"{url}/", "data:"))] == []


def row(name):
    return f"#models [data-key={json.dumps(name)}]"


def wait_for_requests(tab, ending, more):
    def count():
        return sum(url.endswith(ending) for url in tab.requests())

    goal = count() + more
    wait_until(lambda: count() >= goal, f"{more} more requests for {ending}")


def test_the_bar_shows_the_daemons_figures(roomd, visit, tmp_path):
    machine = Machine(tmp_path / "root", available=100 * GIB)
    gpu = machine.add_gpu()
    server = roomd(probe_root=machine, host_reserve="4GiB")
    lease(server, device=32 * GIB).expect(201)
    tab = visit(server)
    tab.wait_for("#headroom", "64.00 GiB")
    assert tab.text("#bound").startswith("Bound by host")
    assert tab.text(".binding dd") == "0 B\n32.00 GiB\n28.00 GiB\n4.00 GiB\n64.00 GiB"
    widths = tab.each(".binding .bar i", "node => node.offsetWidth")
    assert [128 * width / sum(widths) for width in widths] == pytest.approx(
        [32, 28, 4, 64], abs=0.5
    )
    assert "gtt" in tab.text(".term:not(.binding)")

    machine.set(available=35 * GIB)
    tab.wait_for("#headroom", "-1.00 GiB")
    tab.wait_for("#chart-range", "-1.00 GiB to")
    assert tab.each(".binding .bar .headroom", "node => 1") == []
    machine.make_unreadable(gpu.counter("gtt_used"))
    machine.make_unreadable(machine.meminfo)
    tab.wait_for("#headroom", "unknown")
    tab.wait_for("#health", "degraded")
    tab.wait_for("#notice", "the counters of the gtt term cannot be read")


def test_names_that_share_an_engine(roomd, visit, tiny_model):
    server = roomd(tiny_model, config=f"[model fast]\npath = {tiny_model}")
    load(server, "tiny").expect()
    tab = visit(server)
    tab.wait_for(row("fast"), "Shares the engine of tiny")
    assert "peak" in tab.text(row("tiny")) and "peak" not in tab.text(row("fast"))
    tab.click(f"{row('fast')} .toggle")
    tab.wait_for(row("tiny"), "unloaded")


def test_only_listed_models_that_generate_are_offered(roomd, visit, tiny_model, embedding_model):
    config = f"[model hidden]\npath = {tiny_model}\nlisted = false\n"
    server = roomd(tiny_model, embedding_model, config=config)
    load(server, embedding_model.stem).expect()
    tab = visit(server)
    tab.wait_for(row(embedding_model.stem), "Embeds")
    assert tab.each("#prompt-model", "node => [...node.options].map(o => o.value)") == [["tiny"]]


def test_buttons_fit_queue_and_refusals(roomd, visit, tiny_model):
    need = plan(roomd(tiny_model), "tiny")["required_bytes"]
    server = roomd(tiny_model, memory_limit=need * 3 // 2, max_wait=600)
    tab = visit(server)
    tab.wait_for(row("tiny"), "Fits now")
    tab.click(f"{row('tiny')} .toggle")
    tab.wait_for(row("tiny"), "ready")
    assert loaded(server) == {"tiny"}
    server.add_copy(tiny_model, "late")
    tab.wait_for(row("late"), "Fits by evicting tiny")
    tab.click(f"{row('tiny')} .toggle")
    tab.wait_for(row("late"), "Fits now")
    load(server, "tiny").expect()

    with busy(server, "tiny"), ask(server, "late"):
        tab.wait_for("#queue", "A model waiting for room")
        tab.wait_for(row("tiny"), "draining")
    load(server, "tiny").expect()
    server.post("/models/tiny/unload").expect()

    lease(server, host=need).expect(201)
    tab.wait_for(row("late"), "over, bound by limit")
    tab.click(f"{row('late')} .toggle")
    tab.wait_for("#refusals", "no room")
    tab.wait_for(row("late"), "no room")
    assert events(server, "refused")[0]["message"] in tab.text(row("late"))
    (server.models_dir / "late.gguf").unlink()
    wait_until(lambda: tab.text("#models .name") == "tiny")


def test_a_load_shows_its_progress(roomd, visit, real_model):
    server = roomd(real_model, context=2048)
    name = real_model.stem
    plan(server, name)

    def pause_a_load():
        server.post(f"/models/{name}/unload").expect()
        loading = server.send("POST", f"/models/{name}/load")
        pid = wait_until(lambda: model(server, name)["pid"])
        os.kill(pid, signal.SIGSTOP)
        if model(server, name)["state"] == "loading":
            return loading, pid
        os.kill(pid, signal.SIGCONT)
        loading.close()
        return None

    loading, pid = wait_until(pause_a_load)
    try:
        tab = visit(server)
        tab.wait_for(row(name), "% loaded")
        assert tab.each("progress", "node => node.value") == [model(server, name)["progress"]]
    finally:
        os.kill(pid, signal.SIGCONT)
    loading.read().expect()
    tab.wait_for(row(name), "ready")
    assert tab.each("progress", "node => 1") == []


def test_a_prompt_streams_stops_and_fails(roomd, visit, make_model):
    server = roomd(make_model("talker", ascii=True))
    tab = visit(server)
    tab.wait_for(row("talker"), "Fits now")
    pid = load(server, "talker").expect()["pid"]
    tab.wait_for("#prompt-model", "talker")
    tab.type("#prompt", "Hello")
    tab.click("#send")
    tab.wait_for("#reply-status", "tokens/s")
    assert tab.each("#reply", "node => node.childNodes.length")[0] > 1
    assert tab.each("#reply *", "node => 1") == []

    os.kill(pid, signal.SIGSTOP)
    tab.click("#send")
    wait_until(lambda: model(server, "talker")["requests"] == 1)
    tab.click("#stop")
    tab.wait_for("#reply-status", "Stopped")
    wait_until(lambda: model(server, "talker")["requests"] == 0)
    os.kill(pid, signal.SIGCONT)

    tab.type("#prompt", "1" * 3000)
    tab.click("#send")
    tab.wait_for("#reply-status[data-tone=bad]", "context")


def test_the_prompt_box_takes_a_picture(roomd, visit, make_model, tmp_path):
    projector = media.write_projector(tmp_path / "mmproj.gguf")
    server = roomd(
        make_model("eye", kind="hybrid", ascii=True), projector, context=512, temperature=0
    )
    tab = visit(server)
    tab.wait_for(row("eye"), "Fits now")
    tab.wait_for("#prompt-model", "eye")
    tab.type("#prompt", "What is this?")
    media.noise(1, (1280, 640)).save(tmp_path / "large.png")
    field = tab.call("Runtime.evaluate", expression="document.querySelector('#pictures')")
    files = [str(tmp_path / "large.png")]
    tab.call("DOM.setFileInputFiles", objectId=field["result"]["objectId"], files=files)
    tab.click("#send")
    tab.wait_for("#reply-status[data-tone=bad]", "context")
    tab.click("#clear-pictures")
    tab.click("#send")
    tab.wait_for("#reply-status", "tokens/s")
    without = tab.text("#reply")

    media.noise(1).save(files[0])
    tab.call("DOM.setFileInputFiles", objectId=field["result"]["objectId"], files=files)
    tab.click("#send")
    wait_until(lambda: "tokens/s" in tab.text("#reply-status") and tab.text("#reply") != without)


def test_names_stay_text_on_a_dark_phone(roomd, visit, tiny_model):
    server = roomd()
    server.add_model(tiny_model, HOSTILE)
    lease(server, host=1, name=HOSTILE).expect(201)
    refusal(lease(server, host=1 << 50, name=HOSTILE))
    tab = visit(server)
    tab.click(f"{row(HOSTILE)} .toggle")
    tab.wait_for("#models", "ready")
    for place in ("#models", "#leases", "#refusals"):
        assert tab.text(f"{place} .name") == HOSTILE
    wait_until(lambda: tab.each("select", "node => node.value") == [HOSTILE])
    assert tab.evaluate("[document.title, document.images.length]") == ["roomd", 1]

    def brightness():
        return int(
            tab.each("body", "node => getComputedStyle(node).backgroundColor")[0][4:].split(",")[0]
        )

    assert brightness() > 200
    tab.emulate(width=340, dark=True)
    assert brightness() < 50
    assert tab.evaluate("document.documentElement.scrollWidth") == 340


def test_a_key_is_asked_for_kept_and_forgotten(roomd, visit, tiny_model, tmp_path):
    (tmp_path / "keys").write_text("sk-right\n")
    server = roomd(tiny_model, api_key_file=tmp_path / "keys")
    tab = visit(server)
    tab.type("#key", "sk-wrong")
    tab.click("#unlock button")
    tab.wait_for("#key-hint", "not valid")
    assert "tiny" not in tab.text("body")
    tab.type("#key", " sk-right ")
    tab.click("#unlock button")
    tab.wait_for(row("tiny"), "Fits now")

    tab.open(f"{server.url}/?again")
    tab.click(f"{row('tiny')} .toggle")
    tab.wait_for(row("tiny"), "ready")
    tab.click("#forget")
    wait_for_requests(tab, "/budget", 1)
    tab.wait_for("#key-hint", "Enter a key")
    assert not [url for url in tab.requests() if "sk-" in url]


def test_it_says_when_the_daemon_is_away(roomd, visit):
    server = roomd(listen=f"127.0.0.1:{free_port()}")
    refusal(lease(server, host=1 << 50, name="before"))
    tab = visit(server)
    tab.wait_for("#refusals", "before")
    server.stop()
    tab.wait_for("#notice", "roomd is not answering")
    assert tab.text("#health") == "unreachable"
    server.start()
    refusal(lease(server, host=1 << 50, name="after"))
    tab.wait_for("#refusals", "after")
    assert (tab.text("#notice"), tab.text("#refusals .name")) == ("", "after")


def test_watching_changes_nothing(roomd, visit, tiny_model):
    server = roomd(tiny_model)
    server.add_copy(tiny_model, "other")
    (server.models_dir / "cut.gguf").write_bytes(tiny_model.read_bytes()[:100])
    # Its header is sound, so only a dry run finds out.
    unknown = tiny_model.read_bytes().replace(b"output_norm", b"output_nope")
    (server.models_dir / "odd.gguf").write_bytes(unknown)
    load(server, "tiny").expect()
    tab = visit(server)
    tab.wait_for(row("other"), "Fits now")
    tab.wait_for(row("odd"), "failed")
    tab.wait_for(row("cut"), "cut.gguf")

    before = server.get("/events").json["last_sequence"]
    tab.open(f"{server.url}/?again")
    wait_for_requests(tab, "/other/plan", 3)
    assert server.get("/events").json["last_sequence"] == before
    assert server.children() == [model(server, "tiny")["pid"]]
    assert model(server, "tiny")["idle_seconds"] > 10


def test_many_models_without_room_for_a_dry_run(roomd, visit, tiny_model):
    server = roomd(memory_limit="1MiB")
    for number in range(34):
        shutil.copy(tiny_model, server.models_dir / f"m{number}.gguf")
    tab = visit(server)
    tab.wait_for(row("m31"), "over, bound by limit")
    wait_for_requests(tab, "/budget", 2)
    assert len({url for url in tab.requests() if url.endswith("/plan")}) == 32
    tab.click(f"{row('m33')} .check")
    tab.wait_for(row("m33"), "About")
    assert server.get("/events").json["events"] == budget(server)["waiting"] == []


def test_running_and_recent_requests(roomd, visit, tiny_model):
    server = roomd(tiny_model, parallel=1)
    tab = visit(server)
    with hog(server):
        tab.wait_for("#requests", "generating")
        waiting = ask(server, "tiny")
        tab.wait_for("#requests", "waiting for slot")
        tab.wait_for("#queue", "Waiting for a slot")
    waiting.read().expect()
    tab.wait_for("#requests", "499 client_left")
    for ending in "AB":
        messages = [{"role": "system", "content": "Be brief"}]
        messages.append({"role": "user", "content": ending * 80})
        answer = server.post(CHAT, chat(messages=messages), headers={"User-Agent": HOSTILE})
    entry = f"#requests [data-key='{answer.headers['X-Request-Id']}']"
    tab.wait_for(entry, "parted from the nearest cached prompt in message 2 of 2 (user)")
    tab.wait_for(entry, "4 generated")
    assert HOSTILE[:40] in tab.text(entry) and tab.each("#requests img", "node => 1") == []
