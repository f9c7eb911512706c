"""The package under real systemd and cgroup v2. This guest is the one place where memory may
really run out."""

import contextlib
import json
import re
from collections import Counter

import pytest

from harness.answers import COMPLETIONS, completion
from harness.greed import greedy_requests
from vm.guest import PAYLOAD

MIB = 1 << 20
TIGHT_MIB = 256  # room for the tiny model, and not for the big one
BIG = completion(model="big", prompt="The capital of France is", temperature=0, max_tokens=2)


def override(guest, line):
    guest.run(f"""
        mkdir -p /run/systemd/system/roomd.service.d
        printf '[Service]\\n{line}\\n' >/run/systemd/system/roomd.service.d/test.conf
        systemctl daemon-reload; systemctl restart roomd
    """)


@contextlib.contextmanager
def neighbour(guest):
    """Another program takes all the guest's RAM but TIGHT_MIB."""
    available = int(guest.run("grep MemAvailable /proc/meminfo").split()[1]) << 10
    hold = f'vec($held, {available - TIGHT_MIB * MIB}, 8) = 1; open(my $f, ">", "/run/held"); sleep'
    guest.run(f"rm -f /run/held; echo '{hold}' >/run/hold.pl")
    guest.run("systemd-run --collect --unit neighbour perl /run/hold.pl")
    try:
        guest.wait_for("test -e /run/held")
        yield
    finally:
        guest.run("systemctl stop neighbour", check=False)


def assert_refused_and_unharmed(guest, term):
    kills, pid = guest.oom_kills(), guest.show("MainPID")
    error = guest.request(COMPLETIONS, BIG).expect(503)["error"]
    print(error["message"])
    assert (error["code"], error["bound_by"]) == ("no_room", term)
    guest.request(COMPLETIONS, completion()).expect()
    assert (guest.oom_kills(), guest.show("MainPID")) == (kills, pid)
    entry = json.loads(guest.run(f"journalctl --output json --lines 1 ROOMD_BOUND_BY={term}"))
    assert int(entry["ROOMD_OVER_BUDGET_BYTES"]) == error["over_budget_bytes"]


def test_installing_starts_the_service(booted):
    assert booted.run("stat -fc %T /sys/fs/cgroup") == "cgroup2fs"
    assert (booted.show("ActiveState"), booted.show("UnitFileState")) == ("active", "enabled")
    assert booted.show("UnitFileState", "roomd.socket") == "disabled"
    assert booted.run("stat -c %U /proc/" + booted.show("MainPID")) == "roomd"
    assert booted.run("systemd-analyze verify --man=no roomd.service roomd.socket") == ""
    verdict = booted.run("systemd-analyze security --threshold 25 roomd.service | tail -1")
    print(verdict)
    assert float(re.search(r": ([\d.]+)", verdict)[1]) <= 2.5


def test_completion_and_status_line(guest):
    assert "Paris" in guest.request(COMPLETIONS, BIG).expect()["choices"][0]["text"]
    guest.wait_for("systemctl status roomd | grep 'Headroom now .*bound by host; models: big\"'")


def test_reload(guest):
    pid = guest.show("MainPID")
    guest.run("sed -i 's/^.roomd.$/&\\nmemory_limit = 1MiB/' /etc/roomd/roomd.conf")
    guest.run("systemctl reload roomd")
    guest.wait_for("systemctl status roomd | grep 'bound by limit'")
    guest.run("echo 'context = many' >>/etc/roomd/roomd.conf")
    guest.run("if systemctl reload roomd; then false; fi")
    guest.wait_for("journalctl --unit roomd | grep 'roomd.conf:.*context'")
    assert guest.request(COMPLETIONS, completion()).expect(503)["error"]["bound_by"] == "limit"
    assert guest.show("MainPID") == pid


def test_no_request_is_lost_in_a_restart_through_the_socket(guest):
    guest.run("systemctl stop roomd; systemctl start roomd.socket")
    guest.request(COMPLETIONS, completion()).expect()
    pid = guest.show("MainPID")
    post = f"curl -sf -o /dev/null -d '{json.dumps(completion())}' 127.0.0.1:8151{COMPLETIONS}"
    guest.run(f"""
        senders=
        for _ in 1 2 3 4; do
            (while test -e /proc/{pid}; do {post} || exit; done; {post}) &
            senders="$senders $!"
        done
        systemctl restart roomd
        for sender in $senders; do wait $sender || exit; done
    """)
    assert guest.show("MainPID") != pid


def test_the_watchdog_spares_a_healthy_daemon_and_replaces_a_frozen_one(guest):
    override(guest, "WatchdogSec=20")
    engine = guest.request("/models/tiny/load", {}).expect()["pid"]
    pid = guest.show("MainPID")
    guest.run("sleep 25")
    assert guest.show("MainPID") == pid
    guest.run(f"kill -STOP {pid}")
    guest.wait_for('test "$(systemctl show -P NRestarts roomd)" = 1 && systemctl is-active roomd')
    guest.run(f"journalctl --unit roomd | grep 'Watchdog timeout'; test ! -e /proc/{engine}")
    guest.request(COMPLETIONS, completion()).expect()


def test_refusal_under_memory_max(guest):
    override(guest, f"MemoryMax={TIGHT_MIB}M")
    assert_refused_and_unharmed(guest, "cgroup")


def test_500_greedy_clients_under_memory_max(guest):
    override(guest, "MemoryMax=512M")
    for name in ("tiny", "wide"):
        guest.request(f"/models/{name}/load", {}).expect()
    kills, pid = guest.oom_kills(), guest.show("MainPID")
    curl = "curl -s -X POST -Z --parallel-immediate --parallel-max 100 -w '%{http_code}\\n'"
    hundreds = [
        f"{curl} -T {PAYLOAD}/greedy{index}.json -o /dev/null '127.0.0.1:8151{path}?[1-100]' &"
        for index, (path, _) in enumerate(greedy_requests())
    ]
    script = " ".join(hundreds)
    statuses = Counter(guest.run(f"({script} wait) 2>/dev/null | cat").split())
    print(statuses)
    assert statuses.total() == 500
    assert {"200", "429"} <= statuses.keys() <= {"200", "413", "429"}
    assert (guest.oom_kills(), guest.show("MainPID")) == (kills, pid)
    guest.request(COMPLETIONS, completion()).expect()


def test_refusal_beside_a_neighbour(guest):
    with neighbour(guest):
        assert_refused_and_unharmed(guest, "host")
        assert guest.show("ActiveState", "neighbour") == "active"


@pytest.mark.parametrize("condition", ["memory_max", "neighbour"])
def test_the_same_load_makes_the_kernel_kill_under_llama_server(guest, condition):
    """It shows that both conditions are real. docs/performance.md records the outcome."""
    guest.run("systemctl stop roomd; dmesg --clear")
    kills = guest.oom_kills()
    limit = f"--property MemoryMax={TIGHT_MIB}M" if condition == "memory_max" else ""
    with contextlib.nullcontext() if limit else neighbour(guest):
        guest.run(f"""
            systemd-run --collect --unit llama {limit} {PAYLOAD}/build/llama-server \\
                --model /var/lib/roomd/models/big.gguf --ctx-size 16384 --port 8151
        """)
        try:
            guest.wait_for("! systemctl is-active llama || curl -f 127.0.0.1:8151/health")
            state = {unit: guest.show("ActiveState", unit) for unit in ("llama", "neighbour")}
            print(state, guest.run("dmesg | grep -E 'oom-kill:|Killed process'", check=False))
            assert guest.oom_kills() > kills
        finally:
            guest.run("systemctl stop llama", check=False)


def test_doctor_names_a_folder_that_the_service_cannot_read(guest):
    assert "roomd can read /var/lib/roomd/models" in guest.run("roomctl doctor")
    guest.run(
        "mkdir -p /root/models; printf '[roomd]\\nmodels = /root/models' >/etc/roomd/roomd.conf"
    )
    report = guest.run("roomctl doctor", check=False)
    assert "roomd cannot read /root/models" in report
    assert "setfacl -m u:roomd:x '/root' && " in report


def test_user_unit(guest):
    guest.run(f"""
        systemctl stop roomd
        useradd --create-home --uid 1500 person
        install -D {PAYLOAD}/tiny.gguf /home/person/models/tiny.gguf
        mkdir -p /run/systemd/system/user@1500.service.d
        printf '[Service]\\nEnvironment=XDG_RUNTIME_DIR=/run/user/1500' \\
            >/run/systemd/system/user@1500.service.d/no-pam.conf
        systemctl daemon-reload; systemctl start user@1500
    """)
    try:
        guest.run(
            "XDG_RUNTIME_DIR=/run/user/1500 runuser -u person -- systemctl --user start roomd"
        )
        guest.request(COMPLETIONS, completion()).expect()
        guest.run("test -s /home/person/.config/roomd/roomd.conf")
    finally:
        guest.run("systemctl stop user@1500")


def test_upgrade_keeps_the_settings_and_purge_keeps_the_models(guest):
    pid = guest.show("MainPID")
    guest.run(f"dpkg --install {PAYLOAD}/roomd.deb; grep 'model big' /etc/roomd/roomd.conf")
    assert guest.show("MainPID") != pid
    engine = guest.request("/models/tiny/load", {}).expect()["pid"]
    guest.run("dpkg --purge roomd; test -e /var/lib/roomd/models/tiny.gguf")
    guest.run(f"test ! -e /proc/{engine} -a ! -e /usr/libexec/roomd -a ! -e /etc/roomd")
    assert guest.run("find /etc/systemd -name 'roomd*'") == ""
