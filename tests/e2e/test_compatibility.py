"""Today's programs keep all that each release offered, and open what it stored."""

import configparser
import json
import re
import shutil
from pathlib import Path

import pytest

from compat import FOLDER, RELEASES, facts, observe_http, observe_programs, stored
from harness import BUILD, run, wait_until
from harness.answers import CHAT, chat
from harness.machine import GIB

KEY = stored.KEY


@pytest.fixture(scope="module", params=sorted(RELEASES.iterdir()), ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    return observe_http.observe(folder("http")) | observe_programs.observe(folder("programs"))


@pytest.mark.parametrize("area", ["answers", "request_fields", "metrics", "programs"])
def test_every_recorded_fact_still_holds(release, observed, area):
    recorded = facts.read(release / f"{area}.txt")
    assert recorded
    lost = facts.missing(recorded, observed[area])
    assert not lost, f"{release.name} offered these:\n" + "\n".join(lost)


def test_an_addition_passes_and_a_loss_or_another_type_does_not():
    def lost(later):
        recorded = {"p": facts.of_json({"id": 1, "error": None, "more": {}})}
        return facts.missing(recorded, {"p": facts.of_json(later)})

    assert lost({"id": 2.5, "error": {"code": "x"}, "more": {"a": 1}, "new": 1}) == []
    assert lost({"id": "1", "error": None, "more": {}}) == ["p: .id: number"]
    assert lost({"id": 1, "errors": None, "more": {}}) == ["p: .error"]


@pytest.fixture(scope="module")
def upgraded(release, tmp_path_factory):
    """Today's daemon on the release's files. Its model has changed since the plan was stored."""
    folder = tmp_path_factory.mktemp("upgraded")
    shutil.copytree(release / "plans", folder / "state/plans")
    text = (release / "leases.json").read_text()
    this_boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    (folder / "state/leases.json").write_text(text.replace(json.loads(text)["boot_id"], this_boot))
    with stored.start(folder, (release / "roomd.conf").read_text(), layers=5) as server:
        yield server


def test_its_configuration_means_the_same(upgraded):
    upgraded.get("/budget").expect(401)
    terms = upgraded.get("/budget", **KEY).expect()["terms"]
    assert terms["limit"]["limit_bytes"] == 20 * GIB
    assert (terms["gtt"]["reserve_bytes"], terms["host"]["reserve_bytes"]) == (2 * GIB, 1.5 * GIB)
    models = {each["id"]: each for each in upgraded.get("/v1/models", **KEY).expect()["data"]}
    assert models.keys() >= {"tiny", "drafted", "shared", "outside"}
    assert (models["tiny"]["context_length"], models["drafted"]["context_length"]) == (768, 1024)
    for name in ("little", "drafted"):
        request = chat(model=name, messages=[{"role": "user", "content": "12"}])
        answer = upgraded.post(CHAT, request, **KEY).expect()
        assert answer["usage"]["prompt_tokens"] == len("HELLO12")


def test_its_settings_work_as_flags(release, upgraded):
    config = configparser.ConfigParser(strict=False, interpolation=None)
    config.read(release / "roomd.conf")
    settings = dict(config["roomd"]) | {"peers": config["model shared"]["peers"]}
    del settings["config_version"]
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    run([BUILD / "roomd", "--check-config", *flags], cwd=upgraded.folder)


def test_its_leases_are_restored(release, upgraded):
    written = json.loads((release / "leases.json").read_text())["leases"]
    restored = {each["id"]: each for each in upgraded.get("/leases", **KEY).expect()["leases"]}
    assert restored.keys() == {each["id"] for each in written}
    by_name = {each["name"]: each for each in restored.values()}
    for lease in stored.LEASES:
        assert by_name[lease["name"]].items() >= (lease | stored.HELD).items()


def test_its_stale_plan_is_made_again(release, upgraded, tmp_path):
    with stored.start(tmp_path, (release / "roomd.conf").read_text(), layers=5) as fresh:
        expected = fresh.get("/models/tiny/plan", **KEY).expect()["breakdown"]
    plan = upgraded.get("/models/tiny/plan", **KEY).expect()["breakdown"]
    (old,) = (release / "plans").iterdir()
    assert plan["weights"] != json.loads(old.read_text())["steps"][0]["weights"]
    assert (plan["weights"], plan["kv"]) == (expected["weights"], expected["kv"])
    wait_until(
        lambda: {p.read_text() for p in upgraded.state_dir.glob("plans/*.json")} - {old.read_text()}
    )


def test_the_next_release_can_be_recorded_with_every_setting(tmp_path):
    config = (FOLDER / "every_setting.conf").read_text()
    assert observe_programs.setting_names() <= set(re.findall(r"^(\w+) =", config, re.MULTILINE))
    with stored.start(tmp_path, config) as server:
        server.get("/models/tiny/plan", **KEY).expect()
