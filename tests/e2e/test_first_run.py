"""What a new user meets: the model download, the launcher, and the line that `make run` prints."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness import BUILD, ROOT, Server, link_model, run

WEIGHTS = bytes(range(256)) * 4096
SECOND_CHOICE = "smollm2-360m-instruct-q8_0"


class Hub(BaseHTTPRequestHandler):
    """Has only the second starter model, and sends `server.content` as it, up to `server.limit`."""

    def do_HEAD(self):
        if not self.server.content or not self.path.endswith(f"/main/{SECOND_CHOICE}.gguf"):
            return self.send_error(403)
        start = int(re.search(r"\d+", self.headers.get("Range", "0"))[0])
        self.send_response(206 if start else 200)
        self.send_header("ETag", f'"{hashlib.sha256(WEIGHTS).hexdigest()}"')
        self.send_header("Content-Length", len(WEIGHTS) - start)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(WEIGHTS) - 1}/{len(WEIGHTS)}")
        self.end_headers()
        if self.command == "GET":
            self.server.starts.append(start)
            self.wfile.write(self.server.content[start : self.server.limit])

    do_GET = do_HEAD


@pytest.fixture
def hub(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.content, server.limit, server.starts = WEIGHTS, None, []
        server.models = tmp_path / "my models"
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "MODELS_DIR": str(server.models),
            "DEPS": str(tmp_path / "deps"),
        }
        server.fetch = lambda: run(["scripts/get-model", "starter"], env=env, cwd=ROOT, check=False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_broken_download_resumes_and_is_never_a_model_until_whole(hub):
    hub.limit = 1000
    broken = hub.fetch()
    assert broken.returncode == 1
    assert "Run this again to resume" in broken.stderr
    assert not list(hub.models.glob("*.gguf"))

    hub.limit = None
    assert hub.fetch().stdout == hub.fetch().stdout == f"{SECOND_CHOICE}\n"
    assert hub.starts == [0, 1000]
    assert [path.read_bytes() for path in hub.models.iterdir()] == [WEIGHTS]


def test_damaged_download_is_dropped(hub):
    hub.content = WEIGHTS[::-1]
    result = hub.fetch()
    assert result.returncode == 1
    assert "arrived damaged" in result.stderr
    assert not list(hub.models.iterdir())


def test_without_a_hub_the_user_is_told_to_bring_a_model(hub):
    hub.content = None
    result = hub.fetch()
    assert result.returncode == 1
    assert f"Put any chat GGUF into {hub.models}/" in result.stderr

    hub.models.mkdir()
    (hub.models / "mine-00001-of-00002.gguf").touch()
    assert hub.fetch().stdout == "mine\n"


def test_launcher_moves_with_its_tree(tmp_path):
    tree = tmp_path / "old"
    (tree / "run time").mkdir(parents=True)
    (tree / "out").mkdir()
    loader = tree / "run time/ld-linux-test.so.2"
    loader.write_text('#!/bin/sh\nprintf "%s\\n" "$ROOMD_BACKEND_DIR" "$@"\n')
    loader.chmod(0o755)
    run([ROOT / "scripts/write-launcher", "out/start", "run time/it's", "run time"], cwd=tree)
    tree = tree.rename(tmp_path / "new $place")

    def start(**env):
        return run(["out/start", "a b", ""], cwd=tree, env=env).stdout.splitlines()

    lib = f"{tree}/out/../run time"
    paths = f"{lib}:{lib}/llama"
    plain = start(ROOMD_BACKEND_DIR="", LD_LIBRARY_PATH="")
    assert plain == [f"{lib}/it's", "--library-path", paths, "a b", ""]
    custom = start(ROOMD_BACKEND_DIR="/mine", LD_LIBRARY_PATH="/cuda")
    assert custom[:3] == ["/mine", "--library-path", f"{paths}:/cuda"]


class MakeRun(Server):
    def is_ready(self):
        self.curl = re.search(r"^curl .*\n", self.log, re.MULTILINE)
        return self.curl


def test_the_printed_curl_line_works(tmp_path, make_model):
    name = "it's $(here)"
    link_model(make_model("tiny", ascii=True), tmp_path, name)
    with MakeRun(tmp_path / "run") as server:
        server.spawn(
            [ROOT / "scripts/run-server", BUILD / "roomd", name, "--models", tmp_path]
            + ["--listen", "127.0.0.1:0", "--state-dir", server.folder]
            + ["--backend", "cpu", "--threads", "1"],
            env={"STORES": "no"},
        )
        answer = json.loads(run(["sh", "-c", server.curl[0]]).stdout)
        assert answer["choices"][0]["message"]["content"]
        server.process.terminate()
        assert server.process.wait() == 0


def test_real_model_answers(real_server, real_model):
    answer = real_server.openai.chat.completions.create(
        model=real_model.stem,
        messages=[{"role": "user", "content": "What is the capital of France?"}],
        temperature=0,
        max_tokens=12,
    )
    assert "Paris" in answer.choices[0].message.content
