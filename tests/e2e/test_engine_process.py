"""The real roomd-engine on the CPU: its plan, its process, and each way that a load fails."""

import os
import re
import signal
import struct
from pathlib import Path

import pytest

from harness import BUILD
from harness.driver import FORKED, Driver
from harness.machine import MIB
from harness.programs import run, wait_until, with_runtime


def buffer_bytes(step, pool="host"):
    return sum(step[part][pool] for part in ("weights", "kv", "compute"))


def plan(path, **settings):
    with Driver(path=path, **settings) as engine:
        return engine.expect("planned")["steps"]


def test_one_process_plans_loads_serves_and_stops(tiny_model):
    with Driver(path=tiny_model) as engine:
        planned = engine.expect("planned")
        ready = engine.send("load 512").expect("ready")
        assert ready["pid"] == planned["pid"]
        assert ready["buffers"] == {"device": 0, "host": buffer_bytes(planned["steps"][0])}
        assert str(tiny_model) not in Path(f"/proc/{engine.pid}/maps").read_text()
        engine.send("shed").send("generate 8").expect("done")
        engine.send("stop").expect("exited")


def test_the_breakdown_has_each_part_in_its_place(real_model):
    """libllama publishes no header for the struct that these figures are read from."""
    (step,) = plan(real_model, context=2048)
    assert step["kv"]["host"] == 2048 * 30 * 2 * 3 * 64 * 2  # cells, layers, K and V, heads, f16
    assert 0.98 < step["weights"]["host"] / real_model.stat().st_size < 1
    assert 0 < step["compute"]["host"] < 256 * MIB
    assert step["total"] == {"device": 0, "host": buffer_bytes(step) + step["overhead"]["host"]}


@pytest.mark.parametrize(
    ("context", "least", "expected"),
    [
        (9000, 0, [9000, 4500, 2250]),
        (8192, 3000, [8192, 4096, 3000, 2048]),
        (8192, 4096, [8192, 4096, 2048]),
        (4096, 512, [4096, 2048, 512]),
        (1000, 1000, [1000]),
    ],
)
def test_the_ladder(tiny_model, context, least, expected):
    steps = plan(tiny_model, context=context, min_context=least)
    assert [step["context"] for step in steps] == expected
    totals = [step["total"]["host"] for step in steps]
    assert totals == sorted(set(totals), reverse=True)


@pytest.mark.unsanitized
@pytest.mark.parametrize("kind", ["dense", "swa", "hybrid", "recurrent"])
@pytest.mark.parametrize("kv_per_slot", [0, 1])
def test_the_plan_covers_the_peak_at_full_load(make_model, kind, kv_per_slot):
    model = make_model(kind, kind=kind)
    with Driver(prefix=FORKED, path=model, parallel=6, kv_per_slot=kv_per_slot) as engine:
        step = engine.expect("planned")["steps"][0]
        held_bytes = engine.send("load 512").expect("ready")["buffers"]["host"]
        engine.send("generate 500").expect("done")
        peak_bytes = engine.send("stop").expect("exited")["peak_rss_bytes"]
    assert buffer_bytes(step) == pytest.approx(held_bytes, rel=0.2)
    assert 0 < peak_bytes <= step["total"]["host"] <= peak_bytes * 1.05 + 256 * MIB


@pytest.mark.unsanitized
def test_a_dry_run_of_a_large_vocabulary_stays_under_its_ceiling(make_model, tmp_path):
    with Driver(probe=tmp_path) as probe:
        ceiling_bytes = probe.expect("probed")["dry_run"]["host"]
    with Driver(prefix=FORKED, path=make_model("wordy", vocab=262144), context=32768) as engine:
        engine.expect("planned")
        assert 0 < engine.send("stop").expect("exited")["peak_rss_bytes"] <= ceiling_bytes


def test_the_process_starts_clean(tiny_model):
    inherited = {"GGML_CUDA_ENABLE_UNIFIED_MEMORY": "1", "NOTIFY_SOCKET": "x", "LISTEN_FDS": "1"}
    with (
        tiny_model.open() as stray,
        Driver(
            path=tiny_model,
            env=inherited | {"WATCHDOG_USEC": "1", "COLOUR": "red"},
            pass_fds=[stray.fileno()],
            setting="GGML_CUDA_ENABLE_UNIFIED_MEMORY=1",
            setting2="COLOUR=blue",
        ) as engine,
    ):
        proc = Path(f"/proc/{engine.expect('planned')['pid']}")
        entries = (proc / "environ").read_text().split("\0")
        assert not [e for e in entries if e.startswith((*inherited, "WATCHDOG_", "COLOUR=red"))]
        assert {"GGML_NO_BACKTRACE=1", "COLOUR=blue"} <= set(entries)
        assert sorted(os.listdir(proc / "fd")) == list("01234")
        assert (proc / "comm").read_text() == "roomd-engine\n"
        assert (proc / "oom_score_adj").read_text() == "1000\n"
        assert re.search(r"Max core file size +0 ", (proc / "limits").read_text())
        assert os.getpgid(engine.pid) == engine.pid
        masks = dict(re.findall(r"Sig(Blk|Ign):\t(\w+)", (proc / "status").read_text()))
        assert not int(masks["Blk"], 16) and not int(masks["Ign"], 16) >> (signal.SIGPIPE - 1) & 1
        assert not re.search("libggml-(vulkan|rpc)", (proc / "maps").read_text())


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_a_frozen_engine_dies_with_the_daemon(tiny_model):
    with Driver(path=tiny_model, load_context=512) as engine:
        os.kill(engine.expect("ready")["pid"], signal.SIGSTOP)
        engine.process.kill()
        wait_until(lambda: not is_running(engine.pid))


@pytest.mark.parametrize(("sent", "killed"), [(signal.SIGSTOP, False), (signal.SIGKILL, True)])
def test_a_frozen_or_killed_engine_fails(tiny_model, sent, killed):
    with Driver(path=tiny_model, load_context=512, decode_timeout_ms=1500) as engine:
        os.kill(engine.expect("ready")["pid"], sent)
        failure = engine.failure()
    assert (failure["fault"], failure["killed"]) == ("engine", killed)


@pytest.mark.parametrize(
    ("level", "end", "message"),
    [
        ("warning", "kill -KILL $$", "the engine died of SIGKILL"),
        ("warning", "exit 3", "the engine exited with status 3"),
        ("error", "exit 3", "the engine exited with status 3: its words"),
    ],
)
def test_only_an_error_is_quoted_as_the_cause_of_a_death(tiny_model, tmp_path, level, end, message):
    script = tmp_path / "roomd-engine"
    script.write_text(f"#!/bin/sh\necho '{level}: its words' >&2\n{end}\n")
    script.chmod(0o755)
    with Driver(path=tiny_model, load_context=512, beside=script) as engine:
        assert engine.failure()["message"] == message


def limited(folder, limit_mib):
    script = folder / "limited"
    command = f'"{BUILD}/roomd-engine"'
    script.write_text(f"#!/bin/sh\nulimit -v {limit_mib * 1024}\nexec {command}\n")
    script.chmod(0o755)
    return script


@pytest.mark.unsanitized
def test_a_refused_allocation_is_reported_with_its_size(real_model, tmp_path):
    program = limited(tmp_path, 1024)
    with Driver(path=real_model, program=program, context=65536, load_context=65536) as engine:
        failure = engine.failure()
    assert (failure["fault"], failure["on_device"]) == ("no_room", False)
    assert failure["refused_bytes"] == pytest.approx(65536 * 30 * 2 * 3 * 64 * 2, rel=0.01)


@pytest.mark.unsanitized
def test_every_address_space_limit_gives_no_room_until_it_loads(tiny_model, tmp_path):
    for limit_mib in (int(8 * 1.2**step) for step in range(32)):
        with Driver(path=tiny_model, program=limited(tmp_path, limit_mib), threads=2) as engine:
            report = engine.send("load 512").expect("planned", "failed")
            if report["kind"] == "planned":
                report = engine.expect("ready", "failed")
        if report["kind"] == "ready":
            break
        assert report["fault"] == "no_room", (limit_mib, report)
    assert limit_mib > 8 and report["kind"] == "ready"


def overwrite(data, offset, value):
    return data[:offset] + value + data[offset + len(value) :]


def set_after(data, key, skip_bytes, value):
    return overwrite(data, data.index(key) + len(key) + skip_bytes, value)


DAMAGE = {
    "not a GGUF": lambda data: b"<html>" * 99,
    "truncated": lambda data: data[:-4096],
    "absurd tensor count": lambda data: overwrite(data, 8, struct.pack("<Q", 1 << 40)),
    "absurd string": lambda data: overwrite(data, 24, struct.pack("<Q", 1 << 50)),
    "absurd array": lambda data: set_after(data, b"ggml.tokens", 8, struct.pack("<Q", 1 << 45)),
    "absurd depth": lambda data: set_after(data, b".block_count", 4, struct.pack("<I", 1 << 30)),
    "unknown architecture": lambda data: data.replace(b"qwen3", b"qwen0"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_with_its_cause(tiny_model, tmp_path, damage):
    path = tmp_path / "damaged.gguf"
    path.write_bytes(DAMAGE[damage](tiny_model.read_bytes()))
    with Driver(path=path) as engine:
        failure = engine.failure()
    assert failure["fault"] == "bad_file"
    assert re.match(f"{path} is damaged or unsupported: .{{20}}", failure["message"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"kv_type": "q9"}, "kv_type"),
        ({"parallel": 100000}, "parallel"),
        ({"kv_type": "q8_0", "flash_attention": "off"}, "flash"),
    ],
)
def test_unusable_settings_are_invalid(tiny_model, settings, words):
    with Driver(path=tiny_model, **settings) as engine:
        failure = engine.failure()
    assert failure["fault"] == "invalid"
    assert words in failure["message"]


def test_a_missing_backend_is_no_reason_to_use_the_cpu(tiny_model):
    with Driver(path=tiny_model, backend="cuda", env={"CUDA_VISIBLE_DEVICES": ""}) as engine:
        assert "CUDA backend" in engine.failure()["message"]


def test_the_probe_reports_for_people():
    output = run([BUILD / "roomd-engine", "--probe"], check=False).stdout
    assert re.search(r"cpu +works on", output)
    assert re.search(r"backend = auto (takes|fails)", output)
    assert re.search(r"(?ims)^hsa.*^hip", output.partition("runtime:")[2])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 4),
        ({"cgroup/a/b/cpu.max": "max 100000", "cgroup/a/cpu.max": "250000 100000"}, 2),
        ({"cgroup/cpu.max": "50000 100000"}, 1),
        ({"cgroup/cpu/c/cpu.cfs_quota_us": "300", "cgroup/cpu/c/cpu.cfs_period_us": "100"}, 3),
        ({"cgroup/cpu/c/cpu.cfs_quota_us": "-1", "cgroup/cpu/c/cpu.cfs_period_us": "100"}, 4),
    ],
)
def test_threads_follow_physical_cores_and_the_quota(tmp_path, files, expected):
    tree = {f"sys/fs/{name}": text for name, text in files.items()}
    tree["proc/self/cgroup"] = "1:cpu,cpuacct:/c\n0::/a/b"
    for cpu in range(16):
        path = f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        tree[path] = f"{cpu % 8},{cpu % 8 + 8}"
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    allowed = ["0", "1", "2", "8", "9", "11"]
    command = with_runtime("tests/tools/worker/count_cores", tmp_path, *allowed)
    assert int(run(command).stdout) == expected
