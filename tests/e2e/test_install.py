"""`make install` under a DESTDIR of the test's own. tests/vm covers the package."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from harness import BUILD, DEPS, ROOT, Roomd, run, wait_until
from harness.answers import COMPLETIONS, completion, engine_pid
from test_first_run import MakeRun

pytestmark = pytest.mark.unsanitized
PREFIX = "/opt/my roomd"


def make(target, stage):
    """`--old-file` takes the build as it is, whatever flags made it."""
    variables = [f"BUILD={BUILD}", f"DESTDIR={stage}", f"PREFIX={PREFIX}"]
    run(["make", "--old-file=all", target, *variables], cwd=ROOT)
    return Path(f"{stage}{PREFIX}")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return make("install", tmp_path_factory.mktemp("stage"))


def test_it_serves_with_nothing_from_the_tree(installed, tiny_model, tmp_path):
    with Roomd(tmp_path, tiny_model, program=installed / "bin/roomd") as server:
        server.post(COMPLETIONS, completion()).expect()
        for pid in (server.pid, engine_pid(server)):
            mapped = Path(f"/proc/{pid}/maps").read_text()
            assert str(installed) in mapped
            assert not any(f" {tree.resolve()}/" in mapped for tree in (ROOT, DEPS, BUILD))


def test_units_name_the_installed_files(installed):
    units = installed / "lib/systemd"
    assert (
        f'ExecStart="{PREFIX}/bin/roomd" --config "{PREFIX}/etc/roomd/roomd.conf"\n'
        in (units / "system/roomd.service").read_text()
    )
    assert f'"{PREFIX}/share/roomd/roomd.conf"' in (units / "user/roomd.service").read_text()
    assert "u roomd" in (installed / "lib/sysusers.d/roomd.conf").read_text()


def test_man_pages_have_every_setting_and_command(installed):
    def rendered(page):
        result = run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", installed / "share/man" / page])
        assert result.stderr == ""
        return result.stdout

    keys = re.findall(r"^#(\w+) =", (ROOT / "config/roomd.conf").read_text(), re.MULTILINE)
    assert set(re.findall(r"^ +(\w+) = ", rendered("man5/roomd.conf.5"), re.MULTILINE)) >= set(keys)
    assert "--check-config" in rendered("man8/roomd.8")
    assert "usage: roomctl doctor" in rendered("man1/roomctl.1")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("roomd --memory-l", ["--memory-limit"]),
        ("roomd --kv-layout ", ["auto", "unified", "split"]),
        ("roomd --config ", []),
        ("roomctl doc", ["doctor"]),
        ("roomctl doctor --pro", ["--probe-root"]),
    ],
)
def test_completion(installed, line, expected):
    script = """
        . "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _roomd_complete "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"
    """
    source = installed / "share/bash-completion/completions" / line.split()[0]
    env = {"PATH": f"{installed}/bin:{os.environ['PATH']}"}
    assert run(["bash", "-c", script, source, *line.split(" ")], env=env).stdout.split() == expected


def test_settings_outlive_a_second_install_and_an_uninstall(tmp_path):
    settings = make("install", tmp_path) / "etc/roomd/roomd.conf"
    settings.write_text("context = 1024\n")
    make("install", tmp_path)
    make("uninstall", tmp_path)
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == [settings]
    assert settings.read_text() == "context = 1024\n"


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_fresh_clone_runs_and_its_install_outlives_it(tmp_path, tiny_model):
    """It downloads the runtime and the starter model again, as a newcomer does."""
    clone = tmp_path / "clone"
    run(["git", "clone", ROOT.as_uri(), clone])
    clean = ["env", "--unset=MAKEFLAGS", "--unset=DEPS", "--unset=MODELS_DIR", "--unset=BUILD"]
    flags = f"ARGS=--listen 127.0.0.1:0 --state-dir {tmp_path} --threads 1 --threads-batch 1"
    with MakeRun(tmp_path / "run") as server:
        server.spawn([*clean, "make", "run", flags], cwd=clone, timeout_s=1500)
        answer = json.loads(run(["sh", "-c", server.curl[0]], timeout=600).stdout)
        assert answer["choices"][0]["message"]["content"]
        os.killpg(server.pid, signal.SIGINT)
        wait_until(lambda: not server.children(), "Ctrl-C to end everything")
    run([*clean, "make", "install", f"PREFIX={tmp_path}/prefix"], cwd=clone, timeout=600)
    shutil.rmtree(clone)
    with Roomd(tmp_path / "installed", tiny_model, program=tmp_path / "prefix/bin/roomd") as server:
        server.post(COMPLETIONS, completion()).expect()
