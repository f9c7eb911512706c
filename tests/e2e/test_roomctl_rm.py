"""roomctl rm, against a real daemon and real files."""

import json
import shutil

import pytest

from harness import media, run, write_model
from harness.roomctl import ROOMCTL


def rm(server, *words, answer="", code=0, prefix=()):
    result = run([*prefix, ROOMCTL, "--url", server.url, "rm", *words], input=answer, check=False)
    assert result.returncode == code, result.stderr
    return result


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return sorted(str(path.relative_to(folder)) for path in paths)


def ids(server):
    return sorted(model["id"] for model in server.get("/v1/models").expect()["data"])


@pytest.fixture
def shelf(tmp_path):
    (tmp_path / "shelf").mkdir()
    return tmp_path / "shelf"


def test_it_asks_first_and_takes_every_part(roomd, shelf, tiny_model):
    write_model(shelf / "big.gguf", splits=3)
    shutil.copy(tiny_model, shelf / "big-other.gguf")
    server = roomd(models=shelf, config="[model big]\nalias = chat\n")
    server.post("/models/big/load").expect()
    before = files_in(shelf)
    for answer in ("", "\n", "no\n", "yesterday\n"):
        asked = rm(server, "chat", answer=answer, code=1).stderr
        assert "Delete 'big' (" in asked
        assert asked.count(f"delete  {shelf}/big-0000") == 3
    assert files_in(shelf) == before
    result = rm(server, "chat", answer=" Y\r\n")
    assert "[model big] is still in the settings" in result.stderr
    assert (files_in(shelf), ids(server)) == (["big-other.gguf"], ["big-other"])
    assert not any(model.get("pid") for model in server.get("/budget").expect()["models"])
    assert "big" in rm(server, "big", "--yes", code=69).stderr


def test_a_projector_goes_with_its_last_model(roomd, shelf, tiny_model):
    for name in ("eye-Q4_0.gguf", "eye-Q8_0.gguf"):
        shutil.copy(tiny_model, shelf / name)
    media.write_projector(shelf / "mmproj-eye-F16.gguf")
    config = f"[model eye-Q8_0]\nlisted = false\n[model twin]\npath = {shelf}/eye-Q8_0.gguf\n"
    server = roomd(models=shelf, config=config)
    (kept,) = json.loads(rm(server, "eye-Q4_0", "--yes", "--json").stdout)["kept"]
    assert kept == {"path": f"{shelf}/mmproj-eye-F16.gguf", "reason": "'eye-Q8_0' uses it too"}
    assert files_in(shelf) == ["eye-Q8_0.gguf", "mmproj-eye-F16.gguf"]
    assert "'twin' uses the same weights" in rm(server, "eye-Q8_0", "--yes").stderr
    assert files_in(shelf) == []


def test_a_draft_model_stays(roomd, shelf, tiny_model):
    for name in ("big.gguf", "small.gguf"):
        shutil.copy(tiny_model, shelf / name)
    rm(roomd(models=shelf, config="[model big]\ndraft_model = small\n"), "big", "--yes")
    assert files_in(shelf) == ["small.gguf"]


def test_of_a_link_only_the_link_goes(roomd, shelf, tiny_model):
    shutil.copy(tiny_model, shelf / "eye.gguf")
    media.write_projector(shelf / "mmproj-eye-F16.gguf")
    server = roomd(shelf / "eye.gguf")
    assert "mmproj-eye-F16.gguf (the weights stay)" in rm(server, "eye", "--yes").stderr
    assert (files_in(shelf), ids(server)) == (["eye.gguf", "mmproj-eye-F16.gguf"], [])


def test_in_hugging_faces_cache_the_blob_goes_too(roomd, shelf, tiny_model):
    repository = shelf / "models--o--r"
    for folder in ("blobs", "refs", "snapshots/new", "snapshots/old"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text("new")
    for blob, link in (("1", "new/a.gguf"), ("1", "old/a.gguf"), ("2", "new/b.gguf")):
        shutil.copy(tiny_model, repository / "blobs" / blob)
        (repository / "snapshots" / link).symlink_to(f"../../blobs/{blob}")
    server = roomd(models=shelf)
    rm(server, "a", "--yes")
    assert files_in(repository) == ["blobs/2", "refs/main", "snapshots/new/b.gguf"]
    assert ids(server) == ["b"]


def test_an_ollama_store_is_never_changed(roomd, shelf, tiny_model):
    blob = shelf / "blobs" / f"sha256-{'a' * 64}"
    blob.parent.mkdir()
    shutil.copy(tiny_model, blob)
    (shelf / "side-door").symlink_to("blobs")
    config = f"[model a]\npath = {blob}\n[model b]\npath = {shelf}/side-door/{blob.name}\n"
    server = roomd(config=config)
    (server.models_dir / "link.gguf").symlink_to(blob)
    for name in "ab":
        assert "`ollama rm`" in rm(server, name, "--yes", code=1).stderr
    rm(server, "link", "--yes")
    assert blob.exists()


def test_an_external_engine_is_refused(roomd):
    server = roomd(config="[model x]\ncommand = true ${PORT}\nhost_bytes = 1MiB\n")
    assert "is an external engine" in rm(server, "x", "--yes", code=1).stderr


def test_another_machines_file_of_the_same_path_is_safe(roomd, shelf, tiny_model):
    """Each process has its own /proc/self/cwd, so the path means another file to roomctl."""
    server = roomd(config="[model far]\npath = /proc/self/cwd/far.gguf\n")
    for folder in (server.folder, shelf):
        shutil.copy(tiny_model, folder / "far.gguf")
    result = rm(server, "far", "--yes", code=1, prefix=["env", "-C", shelf])
    assert "run this on the daemon's machine" in result.stderr
    assert files_in(shelf) == ["far.gguf"]
