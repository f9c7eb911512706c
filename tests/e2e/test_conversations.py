"""Conversations outlast their slot, their engine and the daemon, and a bad file costs a prefill."""

import contextlib
import ctypes
import fcntl
import os
import resource
import shutil
import signal
import stat
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import room, wait_until
from harness.machine import GIB, MIB, Machine
from test_reload import reload
from test_serving_cache import EXACT, KINDS, Pair, cached, complete, text

SETTINGS = EXACT | {"context": 1024, "save_conversations": None}
LENGTH = 300
TAIL = 8  # a model that cannot rewind resumes this far before a prompt's end


@pytest.fixture(scope="module")
def models(make_model):
    return {kind: make_model(kind, kind=kind) for kind in KINDS}


@pytest.fixture(scope="module")
def plain(module_roomd, models):
    return module_roomd(*models.values(), parallel=1, **SETTINGS | {"save_conversations": "off"})


@pytest.fixture(scope="module")
def servers(module_roomd, models):
    return {
        layout: module_roomd(*models.values(), kv_layout=layout, parallel=3, **SETTINGS)
        for layout in ("unified", "split")
    }


@pytest.fixture(params=[f"{kind}-{layout}" for kind in KINDS for layout in ("unified", "split")])
def pair(request, servers, plain):
    kind, layout = request.param.split("-")
    yield Pair(kind, servers[layout], plain)
    unload(servers[layout], kind)
    for path in files(servers[layout]):
        path.unlink()


@pytest.fixture
def start(roomd, models, plain):
    return lambda **flags: Pair("dense", roomd(*models.values(), **SETTINGS | flags), plain)


def saved_dir(server):
    return server.state_dir / "conversations"


def files(server):
    """All but the folder of each model."""
    entries = [*saved_dir(server).glob("*"), *saved_dir(server).glob(f"{'?' * 16}/*")]
    return sorted(path for path in entries if len(path.name) != 16)


@contextlib.contextmanager
def locked(folder):
    """As an engine does with the folder while it makes room, and with a new file as it writes."""
    folder.mkdir(exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def unload(server, name="dense"):
    server.post(f"/models/{name}/unload").expect()


def turn(pair, prompt):
    """Returns the conversation so far, and how many of the prompt's tokens were cached."""
    answer = pair.ask(prompt, 24)
    return prompt + answer["choices"][0]["text"], cached(answer)


def save(pair, seed, name="dense"):
    complete(pair.server, name, text(seed, LENGTH))
    unload(pair.server, name)


def is_restored(pair, seed):
    return cached(pair.ask(text(seed, LENGTH) + "0")) >= LENGTH


def test_the_next_turn_resumes_after_an_unload(pair):
    history, _ = turn(pair, text(1, LENGTH))
    unload(pair.server, pair.kind)
    prompt = history + text(2, 60)
    _, reused = turn(pair, prompt)
    assert reused >= len(history) - 1
    unload(pair.server, pair.kind)
    assert len(files(pair.server)) == 1, "a turn replaces the one before it"

    # As when a template drops the last answer's reasoning, and the tokens that opened it.
    _, reused = turn(pair, prompt[:-3] + text(3, 40))
    assert reused >= len(prompt) - TAIL


def test_more_conversations_than_slots_or_cells_survive(pair):
    histories = [turn(pair, text(seed, LENGTH + 50))[0] for seed in range(5)]
    for history in histories[:3]:
        assert turn(pair, history + "0")[1] >= LENGTH + 50 - TAIL


def test_restores_and_copies_in_one_step_do_not_mix(pair):
    save(pair, 1, pair.kind)
    pair.ask(text(2, LENGTH))
    prompts = [text(2, 200) + text(3, 20), text(2, 200) + text(4, 20), text(1, LENGTH) + "0"]
    answer = complete(pair.server, pair.kind, prompts)
    assert cached(answer) >= LENGTH - TAIL
    for prompt, choice in zip(prompts, answer["choices"], strict=True):
        pair.check(prompt, {"choices": [choice]}, 12)


@pytest.mark.parametrize("layout", ["unified", "split"])
def test_conversations_survive_a_restart(start, plain, layout):
    server = start(kv_layout=layout).server
    pairs = [Pair(kind, server, plain) for kind in KINDS]
    histories = [turn(pair, text(1, LENGTH))[0] for pair in pairs]
    server.stop()
    assert [stat.S_IMODE(path.stat().st_mode) for path in files(server)] == [0o600] * len(KINDS)
    assert stat.S_IMODE(saved_dir(server).stat().st_mode) == 0o700
    server.start()
    for pair, history in zip(pairs, histories, strict=True):
        assert turn(pair, history + "0")[1] >= len(history) - 1
    assert "restored" in server.log


def test_an_answer_that_a_stop_cuts_short_leaves_its_prompt(start, plain):
    for kind in ("dense", "swa", "hybrid"):
        server = start(drain_timeout=0, parallel=1).server
        body = {"model": kind, "prompt": text(1, LENGTH), "n": 128, "max_tokens": 700}
        answer = server.stream("/v1/completions", body | {"ignore_eos": True})
        next(answer)
        server.stop()
        server.start()
        assert cached(Pair(kind, server, plain).ask(text(1, LENGTH) + "0")) >= LENGTH - TAIL


def test_a_new_engine_waits_for_the_old_one_to_save(start):
    pair = start()
    pair.ask(text(1, LENGTH))
    with ThreadPoolExecutor() as pool:
        with locked(saved_dir(pair.server)):
            pool.submit(unload, pair.server)
            pair.server.wait_for_log("unloading 'dense'")
            answer = pool.submit(is_restored, pair, 1)
            room.wait_for_queue(pair.server, 1)
            assert len(room.events(pair.server, "loading")) == 1
        assert answer.result()


def test_the_plan_has_room_for_one_layer_of_a_state(roomd, make_model):
    model = make_model("dense")
    off = "[model dense]\nsave_conversations = off\n"
    with_saving, without = (
        room.plan(roomd(model, context=1 << 17, config=config), "dense")["required_bytes"]
        for config in (None, off)
    )
    assert 16 * MIB <= with_saving - without <= 24 * MIB  # keys of 64 F16 values


def test_an_eviction_saves(start, plain):
    need_bytes = max(room.plan(plain, kind)["required_bytes"] for kind in KINDS)
    server = start(memory_limit=need_bytes * 3 // 2).server
    pairs = [Pair(kind, server, plain) for kind in ("dense", "swa", "hybrid")]
    for pair in pairs:
        pair.ask(text(1, LENGTH))
    for pair in pairs:
        assert pair.kind not in room.loaded(server)
        assert cached(pair.ask(text(1, LENGTH) + "0")) >= LENGTH - TAIL


def test_idle_ttl_saves(start, tmp_path):
    machine = Machine(tmp_path / "root")
    machine.add_cgroup(limit=8 * GIB)  # under which the engine also waits for the disk
    pair = start(idle_ttl="50ms", probe_root=machine)
    pair.ask(text(1, LENGTH))
    wait_until(lambda: room.events(pair.server, "unloaded"))
    assert is_restored(pair, 1)


def test_nothing_is_saved_while_host_headroom_is_negative(start, tmp_path):
    machine = Machine(tmp_path / "root")
    pair = start(probe_root=machine, host_reserve="1G")
    pair.ask(text(1, LENGTH))
    machine.set(available=GIB // 2)
    wait_until(lambda: room.events(pair.server, "unloaded"))
    assert "not saving the conversations of 'dense': host headroom is -" in pair.server.log
    assert not files(pair.server)


def test_what_is_short_unchanged_or_switched_off_is_not_written(start):
    pair = start(config="[model swa]\nsave_conversations = no\n")
    save(pair, 1, "swa")
    pair.ask(text(1, 200))
    unload(pair.server)
    assert not files(pair.server)
    complete(pair.server, "dense", text(1, LENGTH), 40, n=3, temperature=1)
    unload(pair.server)
    save(pair, 1)
    assert pair.server.log.count("saved a conversation") == 1


@pytest.mark.parametrize("switch", ["save_conversations = off", "save_quota = 0"])
def test_nothing_is_written_after_a_reload_that_turns_saving_off(start, switch):
    server = start(config="").server
    complete(server, "dense", text(1, LENGTH))
    reload(server, switch)
    wait_until(lambda: not server.children(), "the engine to end")
    assert not files(server)


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_a_damaged_file_costs_a_prefill(start, plain):
    pair = Pair("hybrid", start().server, plain)
    save(pair, 1, pair.kind)
    [path] = files(pair.server)
    sound = path.read_bytes()
    end = len(sound)
    # The state, a checkpoint, the last token, a count and the version; then other lengths.
    spoiled = [flip(sound, at) for at in (20, end - 2000, end - 148, end - 40, end - 4)]
    for data in [*spoiled, sound[: end // 2], b"", sound + b"\0"]:
        for other in files(pair.server):
            other.unlink()
        path.write_bytes(data)
        assert cached(pair.ask(text(1, LENGTH) + "0")) == 0
        assert not path.exists()
        unload(pair.server, pair.kind)
    assert pair.server.log.count("it is damaged or outdated") == 8


def test_the_slot_that_a_request_takes_after_a_damaged_file_is_saved(start):
    server = start(parallel=2).server
    opening = text(0, 100)
    lost, displaced = opening + text(1, LENGTH), opening + text(2, LENGTH)
    complete(server, "dense", lost, 1)
    unload(server)
    [path] = files(server)
    complete(server, "dense", displaced, 1)
    for _ in range(12):  # after which `displaced` is worth less than a copy of the opening
        complete(server, "dense", opening + "0", 1)
    path.write_bytes(flip(path.read_bytes(), 20))
    assert cached(complete(server, "dense", lost + "0", 1)) < len(lost)
    assert cached(complete(server, "dense", displaced + "0", 1)) == len(displaced)


def as_version_1(data):
    """What e96bcc5 wrote for the same text: the same body, and a shorter footer."""
    footer = struct.Struct("=2Q8q10i2Q12sI")
    key, _, state, *_, tokens, prompt, body_hash, _, magic, version = footer.unpack(
        data[-footer.size :]
    )
    assert version == 2
    fields = struct.pack("=Q3q4iQ", key, state, 0, 0, 0, 0, tokens, prompt, body_hash)
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype = ctypes.c_uint64
    checksum = xxh3(fields, ctypes.c_size_t(len(fields)))
    return data[: -footer.size] + fields + struct.pack("=Q12sI", checksum, magic, 1)


def test_a_file_of_version_1_is_rebuilt_or_gives_way(start, file_bytes):
    pair = start(save_quota=file_bytes * 3 // 2)
    save(pair, 1)
    [path] = files(pair.server)
    old = as_version_1(path.read_bytes())
    path.write_bytes(old)
    assert cached(pair.ask(text(1, LENGTH) + "0")) == 0
    assert not path.exists()
    unload(pair.server)
    assert is_restored(pair, 1)
    unload(pair.server)

    # One that no request ever looks at.
    files(pair.server)[0].unlink()
    path.write_bytes(old)
    save(pair, 2)
    assert len(files(pair.server)) == 1 and not path.exists()


def test_a_file_is_tied_to_the_model_and_the_settings_that_shape_it(roomd, make_model):
    model = make_model("dense")
    first = roomd(model, **SETTINGS)
    complete(first, "dense", text(1, LENGTH))
    first.stop()

    def reused(**flags):
        with roomd(model, state_dir=first.state_dir, **SETTINGS | flags) as server:
            return cached(complete(server, "dense", text(1, LENGTH) + "0"))

    assert reused(context=512, parallel=2, temperature=1) >= LENGTH
    assert reused(kv_type="f16") == reused(rope_freq_base=500) == reused(kv_layout="split") == 0
    model.write_bytes(make_model("dense", seed=7).read_bytes())
    assert reused() == 0


def test_a_full_or_unusable_disk_costs_a_prefill(start):
    pair = start()
    save(pair, 1)
    [path] = files(pair.server)
    size_bytes = path.stat().st_size
    path.unlink()
    # In libllama's part, at its very end, and in the footer.
    for limit in (4096, size_bytes - 1400, size_bytes - 8):
        pid = room.load(pair.server, "dense").expect()["pid"]
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (limit, limit))
        save(pair, 1)
        assert not files(pair.server)
    shutil.rmtree(saved_dir(pair.server))
    saved_dir(pair.server).touch()
    save(pair, 1)
    assert pair.server.log.count("cannot save a conversation") == 4
    assert not room.events(pair.server, "failed")
    assert not is_restored(pair, 1)


@pytest.fixture(scope="module")
def file_bytes(servers):
    server = servers["unified"]
    save(Pair("dense", server, None), 1)
    [path] = files(server)
    size_bytes = path.stat().st_size
    path.unlink()
    return size_bytes


def test_the_least_recently_used_file_gives_way(start, file_bytes):
    pair = start(save_quota=file_bytes * 5 // 2)
    for seed in (1, 2, 1, 3):
        save(pair, seed)
    complete(pair.server, "dense", text(4, 3 * LENGTH))
    unload(pair.server)
    assert "save_quota has no room for it" in pair.server.log
    assert [is_restored(pair, seed) for seed in (1, 3, 2)] == [True, True, False]


def test_engines_that_save_at_once_share_the_quota(start, models, file_bytes):
    server = start(save_quota=file_bytes * 7 // 2).server
    for name in "abc":
        server.add_copy(models["dense"], name)
    with ThreadPoolExecutor() as pool:
        prompts = [[text(name + seed, LENGTH) for seed in "12"] for name in "abc"]
        list(pool.map(lambda *args: complete(server, *args), "abc", prompts))
    server.stop()
    assert [path.stat().st_size for path in files(server)] == [file_bytes] * 3


def test_a_killed_engine_leaves_nothing_for_long(start, file_bytes):
    pair = start(save_quota=file_bytes * 3 // 2)
    dead, live = (
        saved_dir(pair.server) / f"draft-{file_bytes}-{name}" for name in ("dead", "live")
    )
    for draft in (dead, live):
        draft.mkdir(parents=True)
        (draft / "state").write_bytes(b"half")
    with locked(live):
        save(pair, 1)
    assert files(pair.server) == [live], "a draft that is being written keeps its room"
    room.load(pair.server, "dense").expect()
    assert not files(pair.server)


def test_saving_has_a_time_limit_and_a_hung_engine_does_not_get_it(start):
    slow = start(save_timeout="100ms")
    slow.ask(text(1, LENGTH))
    with locked(saved_dir(slow.server)):
        unload(slow.server)
    assert "save_timeout ran out" in slow.server.log

    hung = start(save_timeout="1h", release_timeout="100ms")
    hung.ask(text(1, LENGTH))
    os.kill(room.model(hung.server, "dense")["pid"], signal.SIGSTOP)
    unload(hung.server)
    assert not files(hung.server)
