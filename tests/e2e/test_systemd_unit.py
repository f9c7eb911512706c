"""The unit and the sysusers file, as systemd's own tools see them."""

import json
import pathlib
import re
import subprocess

import pytest

FOLDER = pathlib.Path(__file__).parents[2] / "systemd"
UNIT = (FOLDER / "roomd.service").read_text()


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def values(key):
    return re.findall(rf"^{key}=(.*)$", UNIT, re.MULTILINE)


@pytest.fixture
def unit(tmp_path):
    """The unit with a program that exists, since roomd is not installed here."""
    path = tmp_path / "roomd.service"
    path.write_text(UNIT.replace("=roomd --", "=/bin/true --"))
    return path


def test_verify_has_nothing_to_say(unit):
    done = run("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit)
    assert done.returncode == 0, done.stderr
    assert "roomd.service" not in done.stdout + done.stderr


def test_exposure_is_at_most_2_5(unit):
    done = run("systemd-analyze", "security", "--offline=true", unit)
    score = re.search(r"Overall exposure level for roomd.service: ([\d.]+)", done.stdout)
    assert score, done.stderr
    assert float(score[1]) <= 2.5


def test_the_sandbox_leaves_the_gpu_and_the_counters_in_reach(unit):
    done = run("systemd-analyze", "security", "--offline=true", "--json=short", unit)
    enabled = {row["json_field"]: row["set"] for row in json.loads(done.stdout)}
    for hiding in [
        "PrivateDevices",
        "PrivateUsers",
        "ProcSubset",
        "MemoryDenyWriteExecute",
        "SystemCallFilter_resources",
    ]:
        assert enabled[hiding] is False, hiding
    assert {"char-kfd rw", "char-drm rw"} <= set(values("DeviceAllow"))
    assert "render" in values("SupplementaryGroups")[0].split()
    assert values("ProtectControlGroups") == ["yes"]
    assert values("OOMPolicy") == ["continue"]


def test_sysusers_creates_every_account_of_the_unit(tmp_path):
    (tmp_path / "etc").mkdir()
    done = run("systemd-sysusers", "--dry-run", f"--root={tmp_path}", FOLDER / "roomd.sysusers")
    assert done.returncode == 0, done.stderr
    assert re.search(rf"Creating user '?{values('User')[0]}\b", done.stderr)
    for group in values("SupplementaryGroups")[0].split():
        assert re.search(rf"Creating group '?{group}\b", done.stderr)
