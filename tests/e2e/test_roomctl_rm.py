"""roomctl rm, against a real daemon and real files."""

import json
import shutil
from subprocess import PIPE, Popen

import pytest

from harness import media, run, write_model
from harness.ollama_store import OllamaStore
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


def test_a_profile_does_not_take_its_models_weights(roomd, shelf, tiny_model):
    shutil.copy(tiny_model, shelf / "big.gguf")
    server = roomd(models=shelf, config=f"[model fast]\npath = {shelf}/big.gguf\ntop_k = 1\n")
    assert "weights of 'big'" in rm(server, "fast", "--yes", code=1).stderr
    assert files_in(shelf) == ["big.gguf"]


def test_a_sections_file_goes_if_no_other_name_has_it(roomd, shelf, tiny_model):
    shutil.copy(tiny_model, shelf / "big.gguf")
    rm(roomd(config=f"[model coder]\npath = {shelf}/big.gguf\n"), "coder", "--yes")
    assert files_in(shelf) == []


def test_a_guessed_model_is_never_deleted_unasked(roomd, shelf, tiny_model):
    (shelf / "o/r").mkdir(parents=True)
    for name in ("m-Q4_K_M.gguf", "m-Q8_0.gguf"):
        shutil.copy(tiny_model, shelf / "o/r" / name)
    server = roomd(models=shelf)
    assert "'m-Q4_K_M'" in rm(server, "o/r", "--yes", code=1).stderr
    assert len(files_in(shelf)) == 2
    assert "Delete 'm-Q4_K_M'" in rm(server, "o/r", answer="y\n").stderr
    assert files_in(shelf) == ["o/r/m-Q8_0.gguf"]


def test_a_file_that_is_replaced_during_the_question_stays(roomd, shelf, tiny_model):
    shutil.copy(tiny_model, shelf / "big.gguf")
    command = [ROOMCTL, "--url", roomd(models=shelf).url, "rm", "big"]
    with Popen(command, stdin=PIPE, stderr=PIPE, text=True) as asking:
        assert asking.stderr.readline().startswith("delete")
        shutil.copy(tiny_model, shelf / "new")
        (shelf / "new").rename(shelf / "big.gguf")
        asking.communicate("y\n")
    assert (asking.returncode, files_in(shelf)) == (1, ["big.gguf"])


@pytest.mark.parametrize(
    ("other", "config"),
    [
        ("eye-Q8_0.gguf", "[model eye-Q8_0]\nmmproj = none"),
        ("eye-Q8_0.gguf", "[model eye-Q8_0]\ndraft_model = absent"),
        ("Q8_0/eye-Q8_0-00001-of-00002.gguf", ""),
        ("ear.gguf", "[model ear]\nmmproj = {projector}\ndraft_model = absent"),
        ("ear.gguf", "[model ear]\nmmproj = {projector}\ndraft_model = eye-Q4_0"),
        ("ear.gguf", "[model x]\ncommand = s --mmproj={projector} ${{PORT}}\nhost_bytes = 1MiB"),
    ],
    ids=["turned off", "not served", "unfinished", "named", "drafted for", "external"],
)
def test_a_projector_stays_for_any_model_that_may_need_it(roomd, shelf, tiny_model, other, config):
    (shelf / "Q8_0").mkdir()
    shutil.copy(tiny_model, shelf / "eye-Q4_0.gguf")
    (shelf / other).write_bytes(b"GGUF" if "/" in other else tiny_model.read_bytes())
    projector = shelf / "mmproj-eye-F16.gguf"
    media.write_projector(projector)
    rm(roomd(models=shelf, config=config.format(projector=projector)), "eye-Q4_0", "--yes")
    assert files_in(shelf) == sorted([other, projector.name])


def test_a_projector_stays_for_a_file_that_roomd_does_not_serve(roomd, shelf, tiny_model):
    for name in ("eye-Q4_0.gguf", "eye-Q8_0.gguf"):
        shutil.copy(tiny_model, shelf / name)
    media.write_projector(shelf / "mmproj-eye-F16.gguf")
    rm(roomd(config=f"[model eye]\npath = {shelf}/eye-Q4_0.gguf\n"), "eye", "--yes")
    assert files_in(shelf) == ["eye-Q8_0.gguf", "mmproj-eye-F16.gguf"]


def test_a_damaged_model_can_be_deleted(roomd, shelf, tiny_model):
    write_model(shelf / "big.gguf", splits=3)
    (shelf / "big-00001-of-00003.gguf").unlink()
    (shelf / "cut.gguf").write_bytes(tiny_model.read_bytes()[:999])
    (shelf / "dangling.gguf").symlink_to("nowhere")
    server = roomd(models=shelf)
    for name in ("big", "cut"):
        rm(server, name, "--yes")
    assert "dangling.gguf" in rm(server, "dangling", "--yes", code=69).stderr
    assert files_in(shelf) == ["dangling.gguf"]


def test_what_a_mistaken_path_or_manifest_names_is_not_deleted(roomd, shelf, tiny_model):
    write_model(shelf / "big.gguf", splits=2)
    (shelf / "notes.txt").write_text("mine")
    store = OllamaStore(shelf / "store")
    store.add("cut:latest", model=tiny_model)
    next(store.path.glob("manifests/**/latest")).write_text("{")
    config = f"[model a]\npath = {shelf}/notes.txt\n"
    config += f"[model b]\npath = {shelf}/big-00002-of-00002.gguf\n"
    server = roomd(models=shelf, config=config)
    before = files_in(shelf)
    for name in ("a", "b", "cut:latest"):
        rm(server, name, "--yes", code=69)
    assert files_in(shelf) == before
