"""roomctl run, against a real daemon."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from harness import free_port, run, wait_until
from harness.machine import GIB, MIB, Machine
from harness.programs import DEADLINE_S
from harness.roomctl import ROOMCTL

UNITS = {"B": 1, "KiB": 1 << 10, "MiB": MIB, "GiB": GIB}


@pytest.fixture(scope="module")
def server(module_roomd):
    return module_roomd(memory_limit="1GiB", host_reserve=0)


@pytest.fixture(autouse=True)
def no_default_daemon(monkeypatch):
    monkeypatch.setenv("ROOMD_URL", f"127.0.0.1:{free_port()}")
    monkeypatch.delenv("ROOMD_API_KEY", raising=False)


def command_line(server, flags, command):
    return [ROOMCTL, "run", "--url", server.url, *flags.split(), "--", *command]


def finish(server, *command, flags="--host 300MiB", **options):
    return run(command_line(server, flags, command), check=False, **options)


def python(code):
    return [sys.executable, "-SI", "-c", code]


def leases(server):
    return server.get("/budget").expect()["leases"]


def host_peak(stderr):
    number, unit = re.search(r"peak: .* ([\d.]+) (\w+) host of", stderr).groups()
    return float(number) * UNITS[unit]


@pytest.fixture
def start():
    """Starts roomctl run. Its command reads stdin, so it ends when that is closed."""
    with contextlib.ExitStack() as stack:

        def start(server, *command, flags="--host 300MiB"):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            words = command_line(server, flags, command or ["cat"])
            process = stack.enter_context(subprocess.Popen(words, text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield start


def end(process):
    stderr = process.communicate(timeout=DEADLINE_S)[1]
    return process.returncode, stderr


def test_arguments_and_streams_pass_untouched(server):
    words = ["$(id)", "a b;", "--host", "*", ""]
    code = "import sys; print(sys.argv[1:], sys.stdin.read()); sys.exit(7)"
    result = finish(server, *python(code), *words, input="in")
    assert (result.returncode, result.stdout) == (7, f"{words} in\n")
    assert re.fullmatch(r"roomctl: peak: .* host of 300.0 MiB leased\n", result.stderr)
    assert leases(server) == []


def test_the_command_inherits_no_descriptor_and_no_blocked_signal(server):
    assert finish(server, "ls", "/proc/self/fd").stdout.split() == ["0", "1", "2", "3"]
    assert "SigBlk:\t0000000000000000" in finish(server, "cat", "/proc/self/status").stdout


@pytest.mark.parametrize(
    ("command", "code"),
    [(["no-such-program"], 127), (["/dev/null"], 126), (["sh", "-c", "kill -9 $$"], 137)],
)
def test_exit_codes_are_a_shells(server, command, code):
    assert finish(server, *command).returncode == code
    assert leases(server) == []


def test_a_refusal_exits_75_without_running(server, start):
    # It could never fit, so there is nothing to wait for.
    result = finish(server, "echo", "ran", flags="--host 1025MiB --wait 1h")
    assert (result.returncode, result.stdout) == (75, "")
    assert result.stderr.startswith(f"roomctl: no room: {MIB} bytes over budget")

    start(server, flags="--host 800MiB --ttl 1s")
    wait_until(lambda: leases(server))
    assert finish(server, "true", flags="--host 800MiB --wait 1ms").returncode == 75


def test_it_waits_for_room_and_a_dead_holder_expires(server, start):
    wait_until(lambda: not leases(server))
    first = start(server, flags="--host 800MiB --ttl 1s --name first")
    wait_until(lambda: leases(server))
    second = start(server, flags="--host 800MiB --wait 10m")
    assert second.stderr.readline().startswith("roomctl: waiting: no room")
    wait_until(lambda: server.get("/budget").json["waiting"])
    third = start(server, flags="--host 200MiB --wait 10m")
    assert third.stderr.readline().startswith("roomctl: waiting: earlier jobs")
    assert leases(server)[0]["name"] == "first"
    first.kill()
    assert end(second)[0] == end(third)[0] == 0
    assert leases(server) == []


TREE = """
import os, sys
shared = b"s" * (64 << 20)
for _ in range(4):
    if not os.fork():
        os.read(0, 1); os._exit(0)
if not os.fork():
    if not os.fork():
        os.setsid(); orphan = b"o" * (64 << 20); os.read(0, 1)
    os._exit(0)
os.read(0, 1)
"""


def test_the_whole_tree_is_reported_with_shared_pages_once(server, start):
    process = start(server, *python(TREE), flags="--host 100MiB")
    wait_until(lambda: any(lease["held_host_bytes"] > 128 * MIB for lease in leases(server)))
    assert "more than the 100.0 MiB that --host reserves" in process.stderr.readline()
    code, stderr = end(process)
    assert code == 0
    assert 128 * MIB < host_peak(stderr) < 256 * MIB


def test_only_the_commands_own_leftovers_are_reported(server):
    words = command_line(server, "--host 1MiB", ["true"])
    assert "run on" not in run(["bash", "-c", 'exec "$@" 2> >(cat)', "-", *words]).stdout
    # The background reader ends when this test lets go of the pipe.
    reader, writer = os.pipe()
    with open(reader) as stdin, open(writer, "w"):
        result = finish(server, "sh", "-c", "exec 3<&0; cat <&3 >/dev/null 2>&1 &", stdin=stdin)
    assert "1 of the command's processes run on" in result.stderr


def test_a_short_spike_shows_in_the_peak(server):
    assert host_peak(finish(server, "true").stderr) < 2 * MIB
    assert host_peak(finish(server, *python("b'x' * (80 << 20)")).stderr) > 64 * MIB


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_signals_are_forwarded(server, start, number):
    code = f"import os, signal as s; s.signal({number:d}, s.SIG_DFL); print(flush=True); input()"
    process = start(server, *python(code))
    process.stdout.readline()
    process.send_signal(number)
    assert process.wait(DEADLINE_S) == 128 + number
    assert leases(server) == []


def test_the_terminal_works_and_ctrl_c_comes_once(server):
    code = """
import signal as s
s.pthread_sigmask(s.SIG_BLOCK, [s.SIGINT])
print("got", input(), flush=True)
senders = [s.sigwaitinfo([s.SIGINT]).si_pid]
while more := s.sigtimedwait([s.SIGINT], 0.3):
    senders.append(more.si_pid)
print("senders", senders)
"""
    terminal, its_end = pty.openpty()
    words = ["setsid", "--ctty", *command_line(server, "--host 300MiB", python(code))]
    with subprocess.Popen(words, stdin=its_end, stdout=its_end, stderr=its_end) as process:
        os.close(its_end)
        with open(terminal, "r+b", buffering=0) as screen:
            screen.write(b"hello\n")
            while b"got hello" not in screen.readline():
                pass
            screen.write(b"\x03")
            assert b"senders [0]" in screen.readline()
            assert process.wait(DEADLINE_S) == 0


def test_it_rides_out_a_restart_and_takes_a_lost_lease_again(roomd, start, tmp_path):
    machine = Machine(tmp_path / "root")
    machine.add_gpu()
    server = roomd(probe_root=machine, host_reserve=0, listen=f"127.0.0.1:{free_port()}")
    holder = python("import os; held = b'x' * (64 << 20); os.read(0, 1)")
    process = start(server, *holder, flags="--device 20GiB --host 2GiB --ttl 2s --name job")
    wait_until(lambda: any(lease["held_host_bytes"] > 64 * MIB for lease in leases(server)))
    server.kill()
    assert "cannot renew the lease" in process.stderr.readline()
    server.start()
    while "the lease is renewed" not in (line := process.stderr.readline()):
        assert line

    # There is room for the rest of the lease, but not for what the job holds a second time.
    machine.set(available=22 * GIB - 32 * MIB)
    (old,) = wait_until(
        lambda: [lease for lease in leases(server) if lease["host_bytes"] == 2 * GIB]
    )
    server.request("DELETE", f"/leases/{old['id']}").expect()
    wait_until(lambda: [lease for lease in leases(server) if lease["host_bytes"] == 2 * GIB])
    (new,) = leases(server)
    assert new["id"] != old["id"]
    assert (new["name"], new["device_bytes"]) == ("job", 20 * GIB)
    assert end(process)[0] == 0
    assert leases(server) == []


def test_keys_and_addresses(roomd, tmp_path):
    key_file = tmp_path / "keys"
    key_file.write_bytes(b"\xef\xbb\xbf# ours\r\n\r\n  s3cret \r\nother\r\n")
    server = roomd(api_key_file=key_file)
    words = ["run", "--host", "1MiB", "true"]
    env = {"ROOMD_URL": f"127.0.0.1:{server.port}", "http_proxy": f"127.0.0.1:{free_port()}"}
    run([ROOMCTL, "--api-key-file", key_file, *words], env=env)
    run([ROOMCTL, f"--url={server.url}/v1/", *words], env={"ROOMD_API_KEY": "other"})
    result = run([ROOMCTL, *words], env=env | {"ROOMD_API_KEY": "wrong"}, check=False)
    assert result.returncode == 69
    assert "wants a valid key" in result.stderr


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("run --host 1G true", 69, "no answer from roomd at http://127.0.0.1:"),
        ("", 2, "a command is needed"),
        ("walk", 2, "'walk' is not a command"),
        ("run true", 2, "needs a size and a command"),
        ("run --host 1G", 2, "needs a size and a command"),
        ("run --host", 2, "--host needs a value"),
        ("run --host 1G --fast true", 2, "'--fast' is not a flag"),
        ("run --device lots true", 2, "--device: 'lots' is not a size"),
        ("run --host 1G --ttl 0 true", 2, "--ttl: '0' is not between"),
        (f"run --host 1G --name {'n' * 128} true", 2, "--name: a name has at most 127 bytes"),
        ("run --host 1G --url file:///x true", 2, "is not a daemon's address"),
        ("run --host 1G --api-key-file /dev/null true", 2, "/dev/null holds no key"),
        ("doctor --config /dev/null/x", 2, "/dev/null/x"),
    ],
)
def test_bad_input_names_its_cause(words, code, message):
    result = run([ROOMCTL, *words.split()], check=False)
    assert (result.returncode, result.stdout) == (code, "")
    assert message in result.stderr
