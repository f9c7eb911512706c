"""roomctl import. Every file that it prints here is also given to roomd --check-config."""

import json
import re
import shlex
import sys
import textwrap

import pytest

from compat.observe_programs import setting_names
from harness import BUILD, ROOT, run
from harness.roomctl import ROOMCTL


class Imported:
    def __init__(self, result):
        self.text, self.errors = result.stdout, result.stderr
        self.sections = {}
        for line in self.text.splitlines():
            if title := re.fullmatch(r"\[(?:model )?(.*)\]", line):
                section = self.sections[title[1]] = {}
            elif line and not line.startswith(";"):
                key, value = line.split(" = ", 1)
                section[key] = f"{section[key]}|{value}" if key in section else value
        self.lost = re.findall(r"^; Not carried over: (.*?): ", self.text, flags=re.MULTILINE)


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("LLAMA_CACHE", "HF_HOME", "HF_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "a.gguf").touch()

    def convert(*words, yaml=None):
        if yaml is not None:
            (tmp_path / "config.yaml").write_bytes(textwrap.dedent(yaml).encode())
        result = run([ROOMCTL, "import", *(words or ["config.yaml"])])
        (tmp_path / "out.conf").write_text(result.stdout)
        run([BUILD / "roomd", "--config", tmp_path / "out.conf", "--check-config"])
        found = Imported(result)
        assert result.stderr.count("not carried over") == len(found.lost)
        return found

    return convert


@pytest.mark.parametrize(
    ("flags", "settings", "lost"),
    [
        ("-c 8192 --temp 0.6 --top_k=20", "context=8192 temperature=0.6 top_k=20", []),
        ("-c 0 -n -1 -t -1 --repeat-last-n -1", "context=max repeat_last_n=-1", []),
        ("-s 42 --xtc-probability 0.5", "seed=42 xtc_probability=0.5", []),
        ("--seed -1", "", []),
        ("-md mtp-a.gguf", "", []),
        ("-md /far/gemma-4-assistant.gguf", "", ["the draft model gemma-4-assistant.gguf"]),
        ("-md eagle3-a.gguf", "", ["the draft model eagle3-a.gguf"]),
        ("-c 8192 -np 4", "context=2048 parallel=4 kv_layout=split", []),
        ("-c 8192 -np 4 -kvu", "context=8192 parallel=4 kv_layout=unified", []),
        ("-fa -ctk q8_0 -ctv q8_0", "flash_attention=on kv_type=q8_0", []),
        ("-fa off -ctk q8_0", "flash_attention=off kv_type=q8_0", ["a V cache of f16"]),
        ("-b 256 -ub 512", "batch_size=256 ubatch_size=256", []),
        ("-c 1024 --fit-ctx 4096", "context=1024", []),
        ("--rope-scaling yarn --rope-scale 4", "rope_scaling=yarn rope_freq_scale=0.25", []),
        ("--reranking --sleep-idle-seconds 90", "pooling=rank idle_ttl=90", []),
        ("--reasoning auto", 'chat_template_kwargs={"enable_thinking":true}', []),
        ("--reasoning-budget 0", "reasoning_effort=none", []),
        ("--reasoning-budget 500", "", ["--reasoning-budget 500"]),
        (
            "--lora /x.gguf,/y.gguf --lora-scaled /z.gguf 0.5",
            "lora=/x.gguf|/y.gguf|/z.gguf:0.5",
            [],
        ),
        ("-ngl 999 --jinja --no-mmap --metrics", "", []),
        ("-ngl 20 -ncmoe 4 --new-flag 3 4", "", ["-ngl 20", "-ncmoe 4", "--new-flag 3", "4"]),
        ("--top-p 7 --pooling max -c", "", ["--top-p 7", "--pooling max", "-c"]),
        ("-r '###' --temp 1 --temp 0", 'stop="###" temperature=0', []),
        (
            """--chat-template-kwargs '{"a": 1}' --reasoning on""",
            'chat_template_kwargs={"a":1,"enable_thinking":true}',
            [],
        ),
    ],
)
def test_flags(imported, tmp_path, flags, settings, lost):
    result = imported("./bin/llama-server", "-m", "a.gguf", *shlex.split(flags))
    expected = dict(pair.split("=", 1) for pair in settings.split())
    assert result.sections["a"] == {"path": f"{tmp_path}/a.gguf", "preload": "true"} | expected
    assert result.lost == lost


def test_a_flag_with_the_name_of_a_setting_becomes_that_setting():
    table = (ROOT / "config/llama_flags.c").read_text()
    flags = {flag.replace("-", "_") for flag in re.findall(r'[" ]--([a-z-]+)(?=[" ])', table)}
    carried = set(re.findall(r'(?:\.key = |SWITCH\()"(\w+)"', table))
    assert flags & setting_names() <= carried


def test_a_filters_seed_is_a_default(imported):
    yaml = "models: {a: {cmd: llama-server -m a.gguf, filters: {setParams: {seed: 7}}}}"
    assert imported(yaml=yaml).sections["a"]["seed"] == "7"


def test_a_file_may_hold_the_command_line(imported):
    script = "\ufeff#!/bin/sh\r\n# mine\r\nexec llama-server \\\r\n  -m a.gguf -c 512\r\n\r\n"
    assert imported(yaml=script).text == imported("--", "-m", "a.gguf", "-c", "512").text


def test_a_pasted_line_reads_like_its_words(imported):
    pasted = imported("LLAMA_ARG_CTX_SIZE=512 llama-server \\\r\n  -m 'a.gguf' \\\n  -a chat,gpt")
    assert pasted.text == imported("--", "-c", "512", "-m", "a.gguf", "-a", "chat,gpt").text
    assert pasted.sections["chat"]["alias"] == "gpt"
    assert pasted.sections["roomd"] == {"default_model": "chat"}


def test_an_open_port_needs_a_key_and_no_key_is_printed(imported, tmp_path):
    words = ["llama-server", "-m", "a.gguf", "--host", "0.0.0.0", "--port", "8080"]
    result = imported(*words, "--api-key", "hush", "--hf-token=hush")
    assert result.sections["roomd"]["listen"] == "127.0.0.1:8080"
    assert result.lost == ["--host 0.0.0.0", "--api-key", "--hf-token"]
    assert "hush" not in result.text + result.errors
    (tmp_path / "keys").write_text("hush\n")
    assert imported(*words, "--api-key-file", "keys").sections["roomd"]["listen"] == "0.0.0.0:8080"


def test_a_routers_flags_are_defaults(imported):
    result = imported("llama-server", "--models-dir", "/m", "-c", "4096", "--lora", "/x.gguf")
    assert result.sections == {"roomd": {"models": "/m", "context": "4096"}}
    assert result.lost == ["/x.gguf"]


@pytest.mark.parametrize(
    "start", [".cache/huggingface/hub/models--o--r/snapshots/1/", ".cache/llama.cpp/o_r_"]
)
def test_a_downloaded_model_is_found_in_the_cache(imported, tmp_path, start):
    missing = imported("llama-server", "-hf", "o/r:F16")
    assert "roomctl pull o/r:F16" in missing.errors
    assert list(missing.sections) == ["roomd"]
    for name in ("r-BF16.gguf", "r-f16.gguf", "mmproj-F16.gguf", "r-Q4_K_M.gguf"):
        (tmp_path / (start + name)).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / (start + name)).touch()
    for repository, name in (("o/r:F16", "r-f16.gguf"), ("o/r", "r-Q4_K_M.gguf")):
        found = imported("llama-server", "-hf", repository)
        assert found.sections[repository]["path"] == f"{tmp_path}/{start}{name}"


SWAP = """\
    healthCheckTimeout: 300
    logLevel: warn
    globalTTL: 600
    apiKeys: [hush]
    macros:
      size: 4096
      warmth: 0.5
      server: |
        /opt/llama-server-b9000
        # it's the port that the proxy picks
        --port ${PORT} -c ${size}
    models:
      "coder": &coder
        macros: {size: 16384}
        cmd: |
          # ${server} is a macro
          ${server} \\
          -m ${env.HOME}/a.gguf   # the weights
          --alias ${MODEL_ID} -ot exps=CPU|x
        env: ["RADV_PERFTEST=nogttspill", "CUDA_VISIBLE_DEVICES=1"]
        ttl: 0
      again:
        <<: *coder
        ttl: 30
        unlisted: true
        aliases: [gpt-4o, CODER]
        filters:
          stripParams: top_k
          setParamsByID:
            "${MODEL_ID}": {top_p: 0.5}
            "${MODEL_ID}:hot": {temperature: "${warmth}", chat_template_kwargs: {n: "${size}"}}
      boxed:
        cmd: docker run --name llama-server -v ${env.HOME}:/models:ro -e A=b
          example/llama.cpp:server -m /models/a.gguf
        cmdStop: docker stop llama-server
      broken:
        cmd: ${server} -m ${nowhere}
    groups:
      always: {persistent: true, swap: false, members: [coder, boxed]}
      turns: {persistent: true, members: [again, broken]}
    hooks:
      on_startup:
        preload: [gpt-4o]
    """


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_llama_swap_file(imported, tmp_path, saved):
    result = imported(yaml=saved(textwrap.dedent(SWAP)))
    path = {"path": f"{tmp_path}/a.gguf"}
    coder = path | {"context": "16384", "environment": "RADV_PERFTEST=nogttspill"}
    again = coder | {"idle_ttl": "30s", "listed": "false"}
    assert result.sections == {
        "roomd": {"idle_ttl": "600s", "log_level": "warning"},
        "coder": coder | {"idle_ttl": "never", "pinned": "true"},
        "again": again | {"alias": "gpt-4o", "top_p": "0.5", "preload": "true"},
        "again:hot": again | {"temperature": "0.5", "chat_template_kwargs": '{"n":16384}'},
        "boxed": path | {"environment": "A=b", "pinned": "true"},
    }
    assert set(result.lost) == {
        *("group 'turns'", "apiKeys", "CUDA_VISIBLE_DEVICES", "-ot exps=CPU|x", "alias 'CODER'"),
        *("filters.stripParams", "filters.setParamsByID", "docker", "cmdStop"),
        *("cmd", f"{tmp_path}/${{nowhere}}"),
    }
    assert "broken: not carried over: cmd: ${nowhere} is not defined" in result.errors
    assert "hush" not in result.text + result.errors


def test_what_is_imported_serves(imported, roomd, tiny_model):
    engine = f"{sys.executable} {ROOT}/tests/doubles/http_engine.py"
    models = {
        "chat": {
            "cmd": f"llama-server --port ${{PORT}} -m {tiny_model} -c 512 -n 3",
            "aliases": ["gpt-4o"],
        },
        "other": {"cmd": f"{engine} 9000", "proxy": "http://127.0.0.1:9000"},
    }
    result = imported(yaml=json.dumps({"models": models}))
    assert "1 of 2 models are printed as comments" in result.errors
    finished = re.sub(r"^; (?!Not )", "", result.text, flags=re.MULTILINE) + "host_bytes = 64MiB\n"
    server = roomd(config=finished)
    answer = server.post("/v1/completions", {"model": "gpt-4o", "prompt": "Hi"}).expect()
    assert answer["usage"]["completion_tokens"] == 3
    assert server.get("/v1/models/chat").expect()["context_length"] == 512
    assert server.post("/models/other/load").expect()["state"] == "ready"


def test_names_and_values_cannot_add_lines(imported):
    command = "llama-server -m a.gguf --chat-template 'x\nlisten = 1\x1b'"
    models = {"a]\n[roomd": {"cmd": command}, "b": {"cmd": command, "env": ["A=1\nsandbox = off"]}}
    result = imported(yaml=json.dumps({"models": models}))
    assert {name: list(keys) for name, keys in result.sections.items()} == {
        "roomd": [],
        "b": ["path"],
    }
    assert "\x1b" not in result.text + result.errors


def test_macros_that_never_end(imported):
    macros = {"self": "${self}${self}", "m0": "x" * 99}
    macros |= {f"m{n + 1}": f"${{m{n}}}" * 9 for n in range(9)}
    models = {name: {"cmd": f"llama-server -m ${{{name}}}"} for name in ("self", "m9")}
    result = imported(yaml=json.dumps({"macros": macros, "models": models}))
    assert list(result.sections) == ["roomd"]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "it has no 'models:'"),
        (b"models:\n\ta: 1\n", "line 2: this is not YAML"),
        (b"models:\n  a: {}\n  a: {}\n", "line 3: 'a' is already on line 2"),
        (b"models: &m {a: *m}", "nested more than 32 deep"),
        (BOMB.encode(), "more than 16 MiB"),
        ("models: {}".encode("utf-16"), "not text in UTF-8"),
        (b"#" * (2 << 20), "holds more than 1.0 MiB"),
        (b"models:\n\ta:\n  cmd: llama-server -m a.gguf", "line 2: this is not YAML"),
        (b"cd /srv\nllama-server -m a.gguf", "it has no 'models:'"),
    ],
    ids=range(9),
)
def test_a_bad_file_prints_nothing(text, message):
    result = run([ROOMCTL, "import", "-"], input=text, text=False, check=False)
    assert (result.returncode, result.stdout) == (1, b"")
    assert message in result.stderr.decode()


def test_bad_operands():
    for words, code, message in (
        ([], 2, "import needs"),
        (["/no/such.yaml"], 1, "cannot read /no/such.yaml"),
        (["vllm", "serve"], 1, "'vllm' is not llama-server"),
        (["llama-server -m 'a"], 1, "is not closed"),
    ):
        result = run([ROOMCTL, "import", *words], check=False)
        assert (result.returncode, result.stdout) == (code, "")
        assert message in result.stderr
