"""An Ollama store, served in place: its names, its Modelfiles, and blobs that cannot be loaded."""

import json
import re

import pytest

from harness import BUILD, ROOT, media, room, run, wait_until
from harness.adapters import write_adapter
from harness.client import Client
from harness.facts import vary
from harness.media import ask, chat_part, noise, scores, send, user
from harness.ollama_store import OllamaStore
from harness.tensors import with_tensors
from test_first_run import MakeRun
from test_head import HYBRID
from test_model_list import listed

HELLO = user("Hello")


@pytest.fixture
def store(tmp_path):
    return OllamaStore(tmp_path / ".ollama/models")


@pytest.fixture(scope="module")
def untemplated(tiny_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("bare") / "bare.gguf"
    return vary(tiny_model, path, {"tokenizer.chat_template": None})


def like(answer):
    return pytest.approx(scores(answer), abs=1e-3)


def contents(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


def test_models_have_ollamas_names_and_the_store_stays_as_it_is(roomd, store, tiny_model):
    names = ["hf.co/own/repo-GGUF:Q8_0", "someone/tuned:v1", "tiny:1b", "tiny:latest"]
    for name in names:
        manifest = store.add(name, model=tiny_model, license="Anyone may.")
    (store.path / "blobs" / f"sha256-{'0' * 64}-partial").write_text("GGUF")
    before = contents(store.path)
    server = roomd(models=store.path.parent, config="[model tiny]\nalias = chat\n")
    assert list(listed(server)) == names
    assert listed(server)["tiny:1b"]["path"] == str(store.blob_path(manifest["layers"][0]))
    assert listed(server)["tiny:latest"]["aliases"] == ["chat"]
    for name in ["tiny", "chat", "own/repo-GGUF:q8_0", "registry.ollama.ai/library/tiny:1b"]:
        assert ask(server, HELLO, model=name)["model"] == name
    assert len(server.children()) == 1
    assert "'tiny:1b'" in send(server, HELLO, model="tiny:2b").expect(404)["error"]["message"]
    server.stop()
    assert contents(store.path) == before
    assert "warning" not in server.log


def test_what_ollama_changes_counts_from_the_next_request(roomd, store, tiny_model, make_model):
    def prompt_tokens():
        return ask(server, HELLO, model="new")["usage"]["prompt_tokens"]

    server = roomd(models=store.path)
    store.add("new:latest", model=tiny_model)
    plain, engines = prompt_tokens(), server.children()
    store.add("new:latest", model=tiny_model, system="Be brief.")
    assert prompt_tokens() > plain and server.children() == engines
    store.add("new:latest", model=make_model("other", context=256))
    assert server.get("/v1/models/new:latest").expect()["context_length"] == 256
    store.place("new:latest").unlink()
    send(server, HELLO, model="new:latest").expect(404)
    wait_until(lambda: not server.children(), "the engine to end")


def test_the_newer_layout_wins_with_its_build_for_llama_cpp(roomd, store, tiny_model, make_model):
    upgraded = store.manifest(model=make_model("upgraded", context=256))
    old, mlx = store.manifest(model=tiny_model), store.manifest(tensor="numbers")
    store.add("both:latest", model=tiny_model)
    store.add_builds("both:latest", mlx=mlx, ggml=old, llamacpp=upgraded)
    absent, _ = store.add_builds("partly:latest", llamacpp={"not": "pulled"}, ggml=old)
    store.blob_path(absent).unlink()
    store.add("downgraded:latest", model=tiny_model)
    store.place("downgraded:latest", "manifests-v2", "ollama.com").symlink_to("pruned")
    models = listed(roomd(models=store.path))
    assert {name: each["context_length"] for name, each in models.items()} == {
        "both:latest": 256,
        "downgraded:latest": 2048,
        "partly:latest": 2048,
    }


def test_a_modelfile_fills_what_the_settings_leave_unset(roomd, store, make_model):
    def answer(name, *messages, **fields):
        body = {"model": name, "messages": [*messages, HELLO], "seed": 1} | fields
        reply = server.post("/v1/chat/completions", body).expect()
        return reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]

    def system(text):
        return {"role": "system", "content": text}

    model = make_model("long", ascii=True, context=65536)
    params = {"temperature": 9, "top_k": 20, "num_predict": 12, "num_ctx": 4096, "num_gpu": 99}
    store.add("plain:latest", model=model)
    for name in ("made:latest", "made:mine"):
        store.add(name, model=model, system="Be a pirate.", params=params)
    store.add("wide:latest", model=model, params={"num_ctx": 100000})
    odd = {"tfs_z": 0.5, "top_p": 7, "stop": ["x" * 2000]}
    store.add("odd:latest", model=model, params=odd, messages=[HELLO])
    config = "[model made:mine]\nsystem_prompt = Be brief.\ntemperature = 0\nmax_tokens = 5\n"
    server = roomd(models=store.path, config=config)

    asked = {"temperature": 9, "top_k": 20, "max_tokens": 12}
    text, _ = made = answer("made")
    assert made == answer("plain", system("Be a pirate."), **asked)
    assert made != answer("plain", system("Be a pirate."), max_tokens=12)
    own = answer("plain", system("Be brief."), temperature=0, max_tokens=5)
    assert answer("made:mine") == own
    assert answer("made", system("Be brief."), temperature=0, max_tokens=5) == own

    store.add("seeded:latest", model=model, system="Be a pirate.", params=params | {"seed": 1})
    assert answer("seeded", seed=None) == made

    stop = text[4:7]
    store.add("made:latest", model=model, system="Be a pirate.", params=params | {"stop": [stop]})
    assert answer("made")[0] == text.partition(stop)[0]
    contexts = {name: each["context_length"] for name, each in listed(server).items()}
    assert (contexts["made:latest"], contexts["wide:latest"]) == (32768, 65536)
    assert re.findall(
        r"'(\S+)' is served without these lines of its Modelfile: (.*)", server.log
    ) == [("odd:latest", "MESSAGE, PARAMETER tfs_z, PARAMETER top_p, PARAMETER stop")]


def test_adapter_projector_and_head_are_used(roomd, store, tiny_model, make_model, tmp_path):
    adapter = write_adapter(tmp_path / "style.gguf")
    projector = tmp_path / "projector.gguf"
    media.write_projector(projector, media.grid)
    trunk, head = (make_model(only, only=only, **HYBRID) for only in ("trunk", "head"))
    store.add("tuned:latest", model=tiny_model, adapter=adapter)
    store.add("eye:latest", model=trunk, projector=projector, draft=head)
    store.add("blind:latest", model=trunk, projector="half a download")
    config = (
        f"[model same]\npath = {tiny_model}\nlora = {adapter}\n[model base]\npath = {tiny_model}"
    )
    server = roomd(models=store.path, config=config, max_image_pixels=10**6, max_image_tokens=256)

    tuned = scores(ask(server, HELLO, model="tuned"))
    assert tuned == like(ask(server, HELLO, model="same"))
    assert tuned != like(ask(server, HELLO, model="base"))
    first, second = (ask(server, user(chat_part(noise(seed)), "What?")) for seed in (1, 2))
    assert scores(first) != like(second)
    assert room.plan(server, "eye")["shape"]["head"]
    assert listed(server)["blind:latest"]["input_modalities"] == ["text"]
    assert "'blind:latest' is served without this projector" in server.log


def test_the_template_serves_only_a_gguf_without_one(
    roomd, store, tiny_model, untemplated, template_file
):
    go = "{{ if .System }}[{{ .System }}] {{ end }}Q: {{ .Prompt }} A: {{ .Response }}<|im_end|>"
    jinja = template_file("[{{ messages[0].content }}] Q: {{ messages[1].content }} A: ")
    store.add("old:latest", model=untemplated, template=go, system="Be brief.")
    store.add("new:latest", model=tiny_model, template=go, config={"renderer": "qwen3"})
    store.add("coded:latest", model=untemplated, template=go, config={"renderer": "qwen3"})
    for name in ("broken:latest", "broken:mended"):
        store.add(name, model=untemplated, template="{{ if .Prompt }}", system="Be brief.")
    server = roomd(models=store.path, config=f"[model broken:mended]\nchat_template = {jinja}\n")

    origins = [listed(server)[f"{name}:latest"]["chat"]["template"] for name in ("old", "new")]
    assert origins == ["ollama", "model"]
    assert scores(ask(server, HELLO, model="old")) == like(
        ask(server, HELLO, model="broken:mended")
    )
    for name, cause in {"coded": "RENDERER", "broken": "a block has no 'end'"}.items():
        message = send(server, HELLO, model=name).expect(422)["error"]["message"]
        assert cause in message and "Set `chat_template`" in message
        server.post("/v1/completions", {"model": name, "prompt": "a", "max_tokens": 1}).expect()


def test_a_model_that_cannot_be_loaded_says_why(roomd, store, tiny_model, tmp_path):
    def renamed(architecture):
        return vary(tiny_model, tmp_path / "m.gguf", {"general.architecture": architecture})

    def rewrite(name, change):
        manifest = store.add(name, model=tiny_model)
        change(manifest["layers"])
        store.place(name).write_text(json.dumps(manifest))

    store.add("oss:20b", model=renamed("gptoss"))
    merged = with_tensors(tiny_model, tmp_path / "v.gguf", {"v.patch_embedding.weight": (8, 8)})
    store.add("merged:4b", model=merged)
    store.add("big:cloud", config={"remote_host": "https://ollama.example"})
    store.add("big:mlx", tensor="numbers")
    store.blob_path(store.add("lost:blob", model="gone")["layers"][0]).unlink()
    store.add("bad:params", model=tiny_model, params="{")
    store.place("bad:manifest").write_text('{"layers": [')
    rewrite("bad:digest", lambda layers: layers[0].update(digest="sha256:../../m.gguf"))
    rewrite("big:split", lambda layers: layers.append(layers[0]))
    store.add("novel:1b", model=renamed("novel"))
    causes = {
        "oss:20b": "'gptoss'. Ollama stores some models in a form of its own",
        "merged:4b": "a projector among the weights",
        "big:cloud": "Ollama's cloud",
        "big:mlx": "MLX",
        "big:split": "several blobs",
        "lost:blob": "No such file",
        "bad:params": "is damaged",
        "bad:manifest": "is damaged",
        "bad:digest": "no SHA-256",
    }
    server = roomd(models=store.path)
    assert list(listed(server)) == ["novel:1b"]
    for name, cause in causes.items():
        message = send(server, HELLO, model=name).expect(422)["error"]["message"]
        assert cause in message and f"the Ollama model '{name}' cannot be served" in message
        assert server.log.count(f"warning: {message}") == 1
    assert server.children() == []
    message = send(server, HELLO, model="novel:1b").expect(422)["error"]["message"]
    assert "unknown model architecture" in message and "roomctl pull" in message


def test_a_section_with_a_path_takes_the_place_of_ollamas(roomd, store, tiny_model):
    for name in ("oss:20b", "oss:latest"):
        store.add(name, model="not for libllama")
    config = "".join(f"[model {name}]\npath = {tiny_model}\n" for name in ("oss:20b", "oss"))
    server = roomd(models=store.path, config=config)
    assert [model["id"] for model in room.budget(server)["models"]] == ["oss", "oss:20b"]
    ask(server, HELLO, model="oss:latest")


def test_pull_does_not_write_into_a_store(store, tmp_path):
    config = tmp_path / "roomd.conf"
    config.write_text(f"[roomd]\nmodels = {store.path}\n")
    command = [BUILD / "roomctl", "pull", "own/repo", "--config", config]
    result = run(command, env={"HF_ENDPOINT": "unused"}, check=False)
    assert "names no models folder but Ollama's" in result.stderr and result.returncode


def test_make_run_serves_the_stores_that_it_finds(store, tiny_model, tmp_path):
    store.add("moved:latest", model=tiny_model)
    studio, empty = tmp_path / "LM Studio", tmp_path / "empty"
    (studio / "own/repo").mkdir(parents=True)
    (studio / "own/repo/other.gguf").symlink_to(tiny_model)
    empty.mkdir()
    places = [store.path, studio, empty, tmp_path / "absent", store.path]
    with MakeRun(tmp_path / "run") as server:
        server.spawn(
            [ROOT / "scripts/run-server", BUILD / "roomd", "tiny", "--models", tiny_model.parent]
            + ["--listen", "127.0.0.1:0", "--state-dir", server.folder, "--backend", "cpu"],
            env={"STORES": ":".join(map(str, places))},
        )
        server.wait_for_log("STORES=no")
        offered = re.findall(r"also serves the models in (.*), which", server.log)
        assert offered == [str(store.path), str(studio)]
        client = Client(int(re.search(r"127\.0\.0\.1:(\d+)", server.curl[0])[1]))
        assert list(listed(client)) == ["moved:latest", "other", "tiny"]
        server.process.terminate()
        assert server.process.wait() == 0
