"""roomd.conf as people save it: the clean file's result, or a message that names the cause."""

import pytest

from harness import BUILD, link_model, room, run

CLEAN = "[roomd]\nmodels = my models\nmemory_limit = 1536MiB\n\n[model tiny]\ncontext = 256\n"

SAVED = {
    "clean": CLEAN,
    "notepad": "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
    "capitals": CLEAN.upper().replace("MY MODELS", "my models"),
    "quotes": CLEAN.replace("my models", '"my models"').replace("256", "'256'"),
    "spacing": CLEAN.replace(" = ", "\t=  ").replace("\n", " \n  ").replace("1536MiB", "1.5 GB"),
    "long lines": f"# {'remark ' * 2000}\n" + CLEAN.replace("my models", "./" * 900 + "my models"),
}


@pytest.mark.parametrize("form", SAVED)
def test_it_reads_like_the_clean_file(roomd, tiny_model, form):
    server = roomd(config=SAVED[form], models=None)
    (server.folder / "my models").mkdir()
    link_model(tiny_model, server.folder / "my models")
    assert room.budget(server)["terms"]["limit"]["headroom_bytes"] == 1536 << 20
    assert room.plan(server, "tiny")["context"] == 256


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (CLEAN.replace("1536MiB", "1,5 GB").encode(), ":3: memory_limit: '1,5 GB' has a comma"),
        (CLEAN.replace("256", "8.192").encode(), ":6: context: '8.192' is not a whole number"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, saved, cause):
    (tmp_path / "roomd.conf").write_bytes(saved)
    command = [BUILD / "roomd", "--config", tmp_path / "roomd.conf", "--check-config"]
    result = run(command, check=False)
    assert result.returncode == 78
    assert cause in result.stderr
