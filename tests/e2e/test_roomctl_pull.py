"""roomctl pull, against a mock hub."""

import random
from pathlib import Path

import pytest

from harness import run, wait_until
from harness.answers import COMPLETIONS, completion
from harness.hub import REPOSITORY, Hub
from harness.programs import DEADLINE_S
from harness.roomctl import ROOMCTL, in_background, on_terminal

CONTENT = random.Random(1).randbytes(200_000)
HALF = len(CONTENT) // 2
PARTS = [f"Q8_0/m-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]
SHELF = [
    *PARTS,
    *(f"m-{quant}.gguf" for quant in ("Q4_K_M", "Q4_K", "BF16", "F16", "UD-Q2_K_XL")),
    *("mmproj-m-F16.gguf", "mmproj-m-F32.gguf", "imatrix.gguf", "README.md"),
    *("a/m-Q6_K.gguf", "b/m-Q6_K.gguf", "ü #1?/m 100%.Q5_0.GGUF"),
]


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    with Hub() as hub:
        hub.files = {"m.gguf": CONTENT}
        monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.delenv("HF_TOKEN_PATH", raising=False)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        yield hub


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my models"


def words(folder, quant=""):
    return ["pull", f"{REPOSITORY}:{quant}".rstrip(":"), "--dir", folder]


def pull(folder, quant="", code=0, **env):
    result = run([ROOMCTL, *words(folder, quant)], check=False, env=env)
    assert result.returncode == code, result.stderr
    return result


def contents(folder):
    """Every file, hidden ones too."""
    base = folder / REPOSITORY
    return {str(p.relative_to(base)): p.read_bytes() for p in base.rglob("*") if p.is_file()}


def wait_for_half(folder):
    wait_until(lambda: list(contents(folder).values()) == [CONTENT[:HALF]], "half of the file")


@pytest.mark.parametrize(
    ("quant", "paths"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        ("q4_k", ["m-Q4_K.gguf"]),
        ("F16", ["m-F16.gguf"]),
        ("Q2_K_XL", ["m-UD-Q2_K_XL.gguf"]),
        ("Q8_0", PARTS),
        ("b/m-Q6_K", ["b/m-Q6_K.gguf"]),
        ("m-BF16.gguf", ["m-BF16.gguf"]),
        ("Q5_0", SHELF[-1:]),
    ],
)
def test_choice(hub, folder, quant, paths):
    hub.files = {path: path.encode() for path in SHELF}
    assert pull(folder, quant).stdout == f"{folder}/{REPOSITORY}/{paths[0]}\n"
    expected = paths + ["mmproj-m-F16.gguf"] * (paths[0].count("/") == 0 or paths == PARTS)
    assert contents(folder) == {path: path.encode() for path in expected}


BESIDE = ["mmproj-m-BF16.gguf", "mmproj-m-F16.gguf", "mmproj-other-F16.gguf", "eagle3-m-Q8_0.gguf"]
BESIDE += ["MTP/mtp-m-F16.gguf", "MTP/mtp-m-Q8_0.gguf", "far/mmproj-m-F16.gguf"]


@pytest.mark.parametrize("model", [["m-Q8_0.gguf"], PARTS])
def test_a_model_comes_with_its_projector_and_head(hub, folder, tmp_path, model):
    hub.files = {path: path.encode() for path in model + BESIDE}
    assert pull(folder, "Q8_0").stdout == f"{folder}/{REPOSITORY}/{model[0]}\n"
    assert set(contents(folder)) == {*model, "mmproj-m-F16.gguf", "MTP/mtp-m-Q8_0.gguf"}
    run([ROOMCTL, *words(tmp_path / "alone", "Q8_0"), "--model-only"])
    assert set(contents(tmp_path / "alone")) == set(model)


def test_a_head_is_never_the_model_unless_it_is_named(hub, folder):
    hub.files = dict.fromkeys([*BESIDE, "m-MTP-Q4_0.gguf"], b"x")
    assert "no model matches 'Q8_0'" in pull(folder, "Q8_0", code=2).stderr
    pull(folder, "eagle3-m-Q8_0.gguf")
    assert set(contents(folder)) == {"eagle3-m-Q8_0.gguf"}
    assert pull(folder).stdout.endswith("/m-MTP-Q4_0.gguf\n")


@pytest.mark.parametrize(
    ("source", "path"),
    [
        ("{}:MXFP4", "m-MXFP4_MOE.gguf"),
        ("{}:IQ3_M", "m-IQ3_M-imatrix.gguf"),
        ("hf.co/{}:latest", "m-Q4_K_M.gguf"),
        ("https://huggingface.co/{}/tree/main", "m-Q4_K_M.gguf"),
        ("https://huggingface.co/{}/tree/main/Q6_K", "Q6_K/m.gguf"),
        ("https://huggingface.co/{}/blob/main/Q6_K/m.gguf", "Q6_K/m.gguf"),
        ("https://huggingface.co/{}/resolve/main/Q6_K/m.gguf?download=true", "Q6_K/m.gguf"),
        ("hf://{}/m-MXFP4_MOE.gguf", "m-MXFP4_MOE.gguf"),
        ("{}:MXFP4", "m-MXFP4-imatrix.gguf"),
        ("https://huggingface.co/{}?local-app=ollama", "m-Q4_K_M.gguf"),
        ("https://huggingface.co/{}#usage", "m-Q4_K_M.gguf"),
        ("https://huggingface.co/{}?show_file_info=Q6_K%2Fm.gguf&library=x", "Q6_K/m.gguf"),
        ("https://huggingface.co/{}/tree/main?show_file_info=m-Q6_K.gguf", "m-Q6_K.gguf"),
        ("https://huggingface.co/{}/blob/main/m%20%C3%BC%2B.gguf", "m ü+.gguf"),
    ],
)
def test_names_as_people_copy_them(hub, folder, source, path):
    hub.files = dict.fromkeys([path, "m-Q4_K_M.gguf", "m.imatrix.gguf"], b"x")
    run([ROOMCTL, "pull", source.format(REPOSITORY), "--dir", folder])
    assert list(contents(folder)) == [path]


def test_the_address_of_any_part_fetches_all(hub, folder):
    hub.files = dict.fromkeys([*PARTS, "m-Q4_K_M.gguf"], b"x")
    address = f"https://huggingface.co/{REPOSITORY}/blob/main/{PARTS[1]}"
    run([ROOMCTL, "pull", address, "--dir", folder])
    assert set(contents(folder)) == set(PARTS)


def test_a_file_named_like_a_matrix_is_the_model_only_if_no_other_is(hub, folder):
    hub.files = dict.fromkeys(["m-imatrix.gguf", "m-Q3_K_M.gguf"], b"x")
    assert pull(folder).stdout.endswith("/m-Q3_K_M.gguf\n")
    hub.files = dict.fromkeys(["m-imatrix.gguf", "m.imatrix.gguf", "imatrix.gguf"], b"x")
    assert pull(folder).stdout.endswith("/m-imatrix.gguf\n")


def test_a_small_file_in_a_folder_mtp_is_a_head_whatever_its_name(hub, folder):
    head, whole = "MTP/m-Q8_0-MTP.gguf", "MTP/m-MTP-Q4_0.gguf"
    hub.files = {PARTS[0]: b"x", PARTS[1]: b"x" * 99, head: b"x" * 5, whole: b"x" * 55}
    pull(folder, "Q8_0")
    assert set(contents(folder)) == {*PARTS, head}
    assert pull(folder, "Q4_0").stdout.endswith(f"/{whole}\n")


def test_the_stored_token_is_used_and_a_rate_limit_waited_out(hub, folder, tmp_path):
    hub.token, hub.mishaps = "hf_s3cret", {"m.gguf": ["limited"]}
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/token").write_text(hub.token)
    assert "waiting 2 s" in pull(folder).stderr
    assert contents(folder) == {"m.gguf": CONTENT}


def test_missing_and_ambiguous_choices_are_listed(hub, folder):
    hub.files = dict.fromkeys(SHELF, b"x" * 1024)
    missing = pull(folder, "F32", code=2)
    assert "no model matches 'F32'" in missing.stderr and "mmproj" not in missing.stdout
    assert ["Q8_0/m-Q8_0", "2.0", "KiB", "2"] in map(str.split, missing.stdout.splitlines())
    ambiguous = pull(folder, "Q6_K", code=2).stdout.splitlines()
    assert [line.split()[0] for line in ambiguous] == ["NAME", "a/m-Q6_K", "b/m-Q6_K"]
    del hub.files[PARTS[1]]
    assert "lacks part 2 of 2" in pull(folder, "Q8_0", code=69).stderr
    assert not folder.exists()


def test_names_stay_in_the_folder(hub, folder, tmp_path):
    paths = ("../../../out.gguf", f"{tmp_path}/out.gguf", "a/../../../../out.gguf", "\x1b[2J.gguf")
    hub.files = dict.fromkeys(paths, CONTENT)
    assert "holds no GGUF model" in pull(folder, code=69).stderr
    hub.files = {"link/m.gguf": CONTENT}
    (folder / REPOSITORY).mkdir(parents=True)
    (folder / REPOSITORY / "link").symlink_to(tmp_path)
    assert "symlink is in the way" in pull(folder, code=1).stderr
    for source in ("../x", "a/..", "a/b/c", "a", "a/b?c"):
        result = run([ROOMCTL, "pull", source, "--dir", folder], check=False)
        assert result.returncode == 2 and "is not a repository" in result.stderr
    assert list(tmp_path.iterdir()) == [folder] and not hub.downloads


def test_the_token_goes_only_to_the_hub(hub, folder):
    hub.token = "hf_s3cret"
    assert "is gated" in pull(folder, code=69).stderr
    for token, code in (("hf_s3cret2", 69), ("hf_s3cret x", 2), (" hf_s3cret\r\n", 0)):
        result = pull(folder, code=code, HF_TOKEN=token)
        assert "s3cret" not in result.stdout + result.stderr
    (headers,) = hub.storage_headers
    assert "s3cret" not in headers and contents(folder) == hub.files


@pytest.mark.parametrize(
    ("mishaps", "offsets"),
    [(["cut", 503], [0, HALF, HALF]), (["cut", "no range"], [0, HALF])],
)
def test_retries(hub, folder, mishaps, offsets):
    hub.mishaps["m.gguf"] = mishaps
    pull(folder)
    assert [offset for _, offset in hub.downloads] == offsets and contents(folder) == hub.files


@pytest.mark.parametrize("between", ["nothing", "damage", "new version"])
def test_resume_after_a_kill(hub, folder, tmp_path, between):
    hub.mishaps["m.gguf"] = ["hold"]
    with in_background(words(folder), tmp_path / "log"):
        wait_for_half(folder)
    (partial,) = (folder / REPOSITORY).iterdir()
    assert partial.name.startswith(".")
    if between == "damage":
        partial.write_bytes(bytes(HALF))
    if between == "new version":
        hub.files["m.gguf"] = CONTENT[::-1]
    pull(folder)
    offsets = {"nothing": [HALF], "damage": [HALF, 0], "new version": [0]}[between]
    assert [offset for _, offset in hub.downloads[1:]] == offsets and contents(folder) == hub.files


@pytest.mark.parametrize(
    ("sent", "cause"),
    [(CONTENT[::-1], "SHA-256"), (CONTENT * 2, "longer")],
    ids=["other", "longer"],
)
def test_wrong_bytes_replace_nothing(hub, folder, sent, cause):
    hub.files["m.gguf"] = b"the old version"
    pull(folder)
    hub.files["m.gguf"], hub.mishaps["m.gguf"] = CONTENT, [sent]
    assert cause in pull(folder, code=1).stderr
    assert contents(folder) == {"m.gguf": b"the old version"}


def test_checks_before_a_download(hub, folder):
    hub.listed["m.gguf"] = {"sha256": "*" * 64}
    assert "no size or SHA-256" in pull(folder, code=69).stderr
    parts = [f"m-{n:05}-of-01000.gguf" for n in range(1, 1001)]
    hub.files, hub.listed = dict.fromkeys(parts, b"x"), dict.fromkeys(parts, {"size": 1 << 40})
    assert "no room on the disk" in pull(folder, code=75).stderr
    unknown = run([ROOMCTL, "pull", "hf.co/acme/none", "--dir", folder], check=False)
    assert unknown.returncode == 69 and "401 for acme/none" in unknown.stderr
    assert not hub.downloads and not contents(folder)


def test_two_pulls_at_once(hub, folder, tmp_path):
    hub.mishaps["m.gguf"] = ["hold"]
    with in_background(words(folder), tmp_path / "one") as one:
        wait_for_half(folder)
        with in_background(words(folder), tmp_path / "two") as two:
            wait_until(lambda: "waiting for another pull" in (tmp_path / "two").read_text())
            hub.release.set()
            assert (one.wait(DEADLINE_S), two.wait(DEADLINE_S)) == (0, 0)
    assert len(hub.downloads) == 1 and contents(folder) == hub.files


def test_a_split_model_is_served_only_when_whole(hub, roomd, make_model):
    parts = sorted(make_model("tiny", splits=3).parent.glob("*.gguf"))
    hub.files = {part.name: part.read_bytes() for part in parts}
    hub.mishaps[parts[2].name] = [404]
    server = roomd()
    pull(server.models_dir, code=69)
    server.post(COMPLETIONS, completion()).expect(404)
    pull(server.models_dir)
    server.post(COMPLETIONS, completion()).expect()
    (server.models_dir / REPOSITORY / parts[1].name).write_bytes(b"damaged")
    pull(server.models_dir)
    assert [path for path, _ in hub.downloads] == [parts[n].name for n in (0, 1, 2, 2, 1)]
    assert contents(server.models_dir) == hub.files


def test_folder_from_settings(tmp_path):
    def target(*flags):
        env = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": ""}
        result = run([ROOMCTL, "pull", REPOSITORY, *flags], env=env, cwd=settings.parent)
        return Path(result.stdout.strip()).parents[2]

    settings = tmp_path / ".config/roomd/roomd.conf"
    settings.parent.mkdir(parents=True)
    settings.write_text("[roomd]\n")
    assert target() == target("--config", "roomd.conf") == tmp_path / "models"
    other = tmp_path / "other.conf"
    other.write_text(f"[roomd]\nmodels = {tmp_path}/first\nmodels = {tmp_path}/second\n")
    assert target("--config", other) == tmp_path / "first"
    assert target("--config", other, "--dir", tmp_path / "own") == tmp_path / "own"


def test_progress_on_a_terminal(hub, folder):
    # Long enough for a redraw to be due when the second half comes.
    hub.mishaps["m.gguf"] = ["slow"]
    drawn = on_terminal(words(folder), columns=50).split("\n")[1].split("\r\x1b[K")[:-1]
    assert drawn and all("█" in line and "%" in line and len(line) < 50 for line in drawn)
