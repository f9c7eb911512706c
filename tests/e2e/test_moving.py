"""The steps of docs/moving.md, with its own commands and settings, on free ports."""

import re
import shlex
import shutil

import pytest

from harness import ROOT, run
from harness.ollama_store import OllamaStore
from harness.roomctl import ROOMCTL

PAGE = (ROOT / "docs/moving.md").read_text()


def steps(server):
    return PAGE.partition(f"## From {server}\n")[2].partition("\n## ")[0]


def import_as_written(server, folder):
    command = re.search(r"^ +roomctl (import .*) > roomd.conf$", steps(server), re.MULTILINE)[1]
    result = run([ROOMCTL, *shlex.split(command)], cwd=folder)
    assert result.stderr == ""
    return result.stdout


def ctl(server, *words):
    return run([ROOMCTL, "--url", server.url, *words], input="").stdout


@pytest.fixture(scope="module")
def weights(make_model):
    return make_model("weights", ascii=True)


def test_from_ollama(roomd, weights, tmp_path):
    store = OllamaStore(tmp_path / "store")
    store.add("qwen3:8b", model=weights, params={"num_predict": 4})
    config = re.search(r"```ini\n(.*?)```", steps("Ollama"), re.DOTALL)[1]
    server = roomd(models=None, config=re.sub(r"/usr/share/\S+", str(store.path), config))
    assert "qwen3:8b" in ctl(server, "list")
    assert ctl(server, "chat", "qwen3:8b", "Hi")
    assert "qwen3:8b" in ctl(server, "ps")
    request = {"model": "qwen3:8b", "stream": False, "prompt": "Hi"}
    assert server.post("/api/generate", request).expect()["eval_count"] == 4
    refused = run([ROOMCTL, "--url", server.url, "rm", "qwen3:8b", "--yes"], check=False)
    assert (refused.returncode, "`ollama rm`" in refused.stderr) == (1, True)


def test_from_llama_swap(roomd, weights, tmp_path):
    command = f"llama-server --port ${{PORT}} -m {weights} -n 4"
    (tmp_path / "config.yaml").write_text(f"models:\n  coder:\n    cmd: {command}\n")
    listen = re.search(r"listen = .*\n", steps("llama-swap"))[0]
    config = import_as_written("llama-swap", tmp_path).replace("[roomd]\n", f"[roomd]\n{listen}")
    server = roomd(config=config)
    assert "coder" in ctl(server, "models")
    assert ctl(server, "chat", "coder", "Hi")


def test_from_llama_server(roomd, weights, tmp_path):
    shutil.copy(weights, tmp_path / "Qwen3-8B-Q4_K_M.gguf")
    server = roomd(config=import_as_written("llama-server", tmp_path), max_tokens=4)
    server.wait_for_log("'Qwen3-8B-Q4_K_M' is ready")
    assert ctl(server, "chat", "Qwen3-8B-Q4_K_M", "Hi")
    assert server.post("/completion", {"prompt": "Hi"}).expect()["tokens_predicted"] == 4
