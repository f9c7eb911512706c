"""The table of the `bystander` workload: what one client does while another is being served."""

import base64
import io
import json
import random
import struct
import wave
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from harness import DEPS, ROOT, run
from harness.greed import calls_with_values, wide_embedding

MIB = 1 << 20
CHAT = "/v1/chat/completions"
ANSWER_TOKENS = 32
LEASE = "the bystander's lease"  # in a path


class Manner(Enum):
    READS = auto()  # each answer whole, and begins again
    LEAVES_UNREAD = auto()  # waits for each status line, and reads no further
    GIVES_UP = auto()  # closes after a while, whether or not an answer has begun
    COMES_BACK = auto()  # connects again as soon as it is answered or dropped


@dataclass
class Call:
    path: str
    body: dict | bytes = b""  # a dict is sent as JSON
    method: str = "POST"
    content_type: str = ""
    unsent_bytes: int = 0  # of a body that is announced, with no key, and never comes
    ends_head: bool = True


@dataclass
class Disturbance:
    """`calls(size)` is one round. It is run at size 1, and at size 10 if `tenfold` has statuses."""

    title: str
    calls: Callable[[int], list[Call]]
    statuses: tuple[int, ...] = (200,)
    tenfold: tuple[int, ...] = ()
    manner: Manner = Manner.READS
    at_once: int = 2
    loaded: tuple[str, ...] = ()  # besides the bystander's own model
    small: tuple[Call, int] | None = None  # the bystander's request and status, if not a short chat
    settings: dict = field(default_factory=dict)
    room_for: int | None = None  # so many small models, besides the bystander's
    log_is_read: bool = True
    periods: int = 1  # of the usual length, for one that takes time to build up


def run_with_test_packages(code):
    """Returns its output. Only the tests' own Python has numpy and Pillow."""
    python = DEPS / "venv/bin/python"
    if not python.exists():
        run(["make", "test-setup"], cwd=ROOT, timeout=None)
    return run([python, "-c", code], env={"PYTHONPATH": ROOT / "tests/e2e"}).stdout


def words(count, letters=6, seed=0):
    chance = random.Random(seed)
    return ["".join(chance.choices("abcdefghijklmnop", k=letters)) for _ in range(count)]


def text(size_bytes):
    return " ".join(words(size_bytes // 7))


def turns(count, content="Go on."):
    return [{"role": ("user", "assistant")[i % 2], "content": content} for i in range(count | 1)]


def chat(content="Hi", path=CHAT, **fields):
    body = {"model": "bench", "messages": turns(1, content), "max_tokens": ANSWER_TOKENS}
    return Call(path, body | fields)


def ollama(path, **fields):
    return Call(f"/api/{path}", {"model": "bench", "options": {"num_predict": 32}} | fields)


def llama(path, **fields):
    return Call(path, {"model": "bench"} | fields)


def completion(prompt="Hi", **fields):
    return llama("/completion", prompt=prompt, n_predict=ANSWER_TOKENS, **fields)


def one_of(count, seed=0):
    schema = {"enum": words(count, 24, seed)}
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}


def tools(count, **fields):
    return [{"type": "function", "function": {"name": name} | fields} for name in words(count)]


def strict_tools(count):
    address = {"type": "string", "format": "uri", "maxLength": 2083}
    schema = {"properties": {"u": address}, "required": ["u"], "additionalProperties": False}
    return tools(count, strict=True, parameters={"type": "object"} | schema)


def agent_history(steps):
    messages = turns(1)
    for step in range(steps):
        function = {"name": "read", "arguments": json.dumps({"line": step})}
        call = {"id": f"call{step:05}", "type": "function", "function": function}
        messages.append({"role": "assistant", "reasoning_content": "Next.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "ok"})
    return messages


def png(rows, seed=0):
    """Base64 of grey noise, 1,000 pixels wide."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    chance = random.Random(seed)
    pixels = b"".join(b"\0" + chance.randbytes(1000) for _ in range(rows))
    header = b"IHDR" + struct.pack(">IIBBBBB", 1000, rows, 8, 0, 0, 0, 0)
    chunks = map(chunk, [header, b"IDAT" + zlib.compress(pixels, 1), b"IEND"])
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(chunks)).decode()


def picture(rows, seed=0):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png(rows, seed)}"}}


def photo(rows, kind):
    """A picture in one of Pillow's formats, 1,000 pixels wide."""
    file = f"saved(noise(0, (1000, {rows})), {kind!r})"
    url = run_with_test_packages(f"from harness.media import *; print(data_url({file}))")
    return {"type": "image_url", "image_url": {"url": url.strip()}}


def screenshot_result(rows):
    source = {"type": "base64", "media_type": "image/png", "data": png(rows)}
    call = {"type": "tool_use", "id": "call00000", "name": "look", "input": {}}
    shown = [{"type": "image", "source": source}]
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": shown}
    history = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return chat(path="/v1/messages", model="eye", messages=turns(1) + history)


def response_to_picture(rows):
    content = [{"type": "input_image", "image_url": picture(rows)["image_url"]["url"]}]
    body = {"model": "eye", "input": turns(1, content), "max_output_tokens": ANSWER_TOKENS}
    return Call("/v1/responses", body)


def upload(size_bytes):
    boundary = "between-the-parts"
    parts = {"file": random.Random(0).randbytes(size_bytes), "model": b"outside"}
    head = f'--{boundary}\r\nContent-Disposition: form-data; name="{{}}"\r\n\r\n'
    form = b"".join(head.format(name).encode() + data + b"\r\n" for name, data in parts.items())
    return Call(
        "/v1/audio/transcriptions",
        form + f"--{boundary}--\r\n".encode(),
        content_type=f"multipart/form-data; boundary={boundary}",
    )


def sound(seconds, rate_hz=22050):
    file = io.BytesIO()
    with wave.open(file, "wb") as out:
        out.setparams((1, 2, rate_hz, 0, "NONE", ""))
        out.writeframes(random.Random(0).randbytes(2 * rate_hz * seconds))
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}


def scaled(title, call, **options):
    """A route or a kind of input, from two clients at once."""
    return Disturbance(title, lambda size: [call(size)] * 2, **{"tenfold": (200,)} | options)


def polled(title, *calls):
    """Routes whose size is the number of their clients."""
    return Disturbance(title, lambda size: list(calls) * 4 * size, tenfold=(200,), at_once=40)


def get(path):
    return Call(path, method="GET")


UNFINISHED_HEAD = Call(CHAT, ends_head=False)

OVERLOADS = [
    Disturbance(
        "refusals while nobody reads the log",
        lambda _: [Call("/leases", {"name": "n" * 60, "host_bytes": 1 << 50})] * 3000,
        (503,),
        log_is_read=False,
    ),
    Disturbance("an external command that fails", lambda _: [chat(model="broken")], (502,)),
    Disturbance(
        "three models in the room of two",
        lambda _: [Call(f"/models/{name}/load") for name in ("high", "low", "other")],
        at_once=1,
        settings={"priority_hold": 0, "context": 2048, "parallel": 4},
        room_for=2,
    ),
    Disturbance(
        "a long render, beside a 600 kB chat",
        lambda _: [chat(model="slow", messages=turns(4000, "x" * 4000))],
        (),
        manner=Manner.GIVES_UP,
        small=(chat(text(600_000)), 400),
    ),
    Disturbance(
        "five unread answers of 2,048 wide embeddings",
        lambda _: [Call("/v1/embeddings", wide_embedding(2048))] * 5,
        (200, 429),
        manner=Manner.LEAVES_UNREAD,
        loaded=("wide",),
    ),
    Disturbance(
        "calls with 4.5 million values",
        lambda _: [Call(CHAT, calls_with_values(3, 1_500_000) | {"model": "bench"})],
        (413,),
    ),
    Disturbance(
        "16 unfinished bodies on /health",
        lambda _: [Call("/health", method="GET", unsent_bytes=32 * MIB)] * 16,
        manner=Manner.GIVES_UP,
    ),
    Disturbance(
        "16 batches of 1 MB for the same embedder",
        lambda _: [Call("/v1/embeddings", {"model": "heavy", "input": ["!" * 500] * 2000})] * 16,
        manner=Manner.GIVES_UP,
        periods=4,
        loaded=("heavy",),
        small=(Call("/v1/embeddings", {"model": "heavy", "input": "word"}), 200),
    ),
    Disturbance(
        "8 large grammars on 16 slots",
        lambda _: [chat(response_format=one_of(10_000, seed)) for seed in range(8)],
        at_once=8,
        settings={"parallel": 16},
    ),
    Disturbance(
        "128 answers to an enum of 10,000",
        lambda _: [chat(model="many", n=128, response_format=one_of(10_000))],
        loaded=("many",),
    ),
    Disturbance(
        "full connections, beside a lease's renewal",
        lambda _: [UNFINISHED_HEAD] * 700 + [chat()] * 150,
        (429,),
        manner=Manner.COMES_BACK,
        small=(Call(LEASE, {}, "PUT"), 200),
    ),
]

TEMPLATES_AND_SCHEMAS = [
    scaled("20 tools", lambda n: chat(tools=tools(20 * n))),
    scaled("10 strict tools", lambda n: chat(tools=strict_tools(10 * n), tool_choice="required")),
    scaled("a history of 20 calls", lambda n: chat(messages=agent_history(20 * n))),
    scaled(
        "400 messages to count",
        lambda n: chat(path="/v1/messages/count_tokens", messages=turns(400 * n)),
    ),
    scaled("an enum of 1,000", lambda n: chat(response_format=one_of(1000 * n))),
    scaled(
        "a thinking budget of 100",
        lambda n: chat(model="thinker", thinking_budget_tokens=100 * n, max_tokens=120 * n),
        loaded=("thinker",),
    ),
    Disturbance(
        "2 templates to learn",
        lambda n: [chat(model=f"fresh{i}", tools=tools(1)) for i in range(2 * n)],
        tenfold=(200,),
    ),
]

MEDIA = [
    scaled(
        "a picture of 1 megapixel",
        lambda n: chat([picture(1000 * n)], model="eye"),
        loaded=("eye",),
    ),
    scaled(
        "4 small pictures",
        lambda n: chat([picture(100, seed) for seed in range(4 * n)], model="eye"),
        loaded=("eye",),
    ),
    scaled(
        "a JPEG of 1 megapixel",
        lambda n: chat([photo(1000 * n, "JPEG")], model="eye"),
        loaded=("eye",),
    ),
    scaled(
        "a WebP of 1 megapixel",
        lambda n: chat([photo(1000 * n, "WEBP")], model="eye"),
        loaded=("eye",),
    ),
    scaled(
        "Messages, a picture from a tool", lambda n: screenshot_result(1000 * n), loaded=("eye",)
    ),
    scaled("Responses, a picture", lambda n: response_to_picture(1000 * n), loaded=("eye",)),
    scaled("an upload of 2 MB to transcribe", lambda n: upload(2_000_000 * n), loaded=("outside",)),
    scaled(
        "a model with an adapter, 2 kB",
        lambda n: chat(text(2000 * n), model="tuned"),
        loaded=("tuned",),
    ),
    scaled("a sound of 20 s", lambda n: chat([sound(20 * n)], model="ear"), loaded=("ear",)),
]

OLLAMA = [
    scaled("/api/chat, 2 kB", lambda n: ollama("chat", messages=turns(1, text(2000 * n)))),
    scaled("/api/generate, 2 kB", lambda n: ollama("generate", prompt=text(2000 * n))),
    scaled(
        "/api/generate, a picture of 1 megapixel",
        lambda n: ollama("generate", model="eye", prompt="What?", images=[png(1000 * n)]),
        loaded=("eye",),
    ),
    scaled(
        "/api/embed, 32 inputs",
        lambda n: Call("/api/embed", {"model": "embed", "input": [text(500)] * 32 * n}),
        loaded=("embed",),
    ),
    scaled(
        "/api/embeddings, 200 bytes",
        lambda n: Call("/api/embeddings", {"model": "embed", "prompt": text(200 * n)}),
        loaded=("embed",),
    ),
    scaled(
        "/api/chat, 20 tools and a format of 1,000 words",
        lambda n: ollama(
            "chat", messages=turns(1), tools=tools(20 * n), format={"enum": words(1000 * n, 24)}
        ),
    ),
    scaled(
        "a store's Go template, 40 messages",
        lambda n: ollama("chat", model="stored", messages=turns(40 * n)),
        loaded=("stored",),
    ),
    scaled(
        "/api/embed, 20 kB to truncate",
        lambda n: Call("/api/embed", {"model": "embed", "input": text(20_000 * n)}),
        loaded=("embed",),
    ),
    polled("Ollama's pull of a model that is here", llama("/api/pull")),
    polled(
        "Ollama's lists",
        *map(get, ["/api/version", "/api/tags", "/api/ps"]),
        llama("/api/show", verbose=True),
    ),
]

LLAMA_SERVER = [
    scaled("/chat/completions, 2 kB", lambda n: chat(text(2000 * n), "/chat/completions")),
    scaled("/completion, 2 kB", lambda n: completion(text(2000 * n))),
    scaled(
        "/infill, 2 kB",
        lambda n: llama(
            "/infill",
            input_prefix=text(500 * n),
            input_suffix=text(500 * n),
            input_extra=[{"filename": "a.c", "text": text(500)}] * 2 * n,
            n_predict=ANSWER_TOKENS,
        ),
    ),
    scaled(
        "a suffix of 2 kB",
        lambda n: llama("/v1/completions", prompt="a", suffix=text(2000 * n), max_tokens=32),
    ),
    scaled("/tokenize, 100 kB", lambda n: llama("/tokenize", content=text(100_000 * n))),
    scaled(
        "/tokenize with pieces, 20 kB",
        lambda n: llama("/tokenize", content=text(20_000 * n), with_pieces=True),
    ),
    scaled(
        "/completion, 32 tokens with 20 probabilities each",
        lambda n: llama(
            "/completion",
            prompt="Hi",
            n_predict=ANSWER_TOKENS * n,
            ignore_eos=True,
            n_probs=20,
            response_fields=["content", "completion_probabilities"],
        ),
    ),
    scaled(
        "/embedding without pooling, 200 bytes",
        lambda n: llama("/embedding", model="rows", content=text(200 * n)),
        loaded=("rows",),
    ),
    scaled(
        "/chat/completions/input_tokens, 400 messages",
        lambda n: chat(path="/chat/completions/input_tokens", messages=turns(400 * n)),
    ),
    scaled("/detokenize, 30,000 tokens", lambda n: llama("/detokenize", tokens=[97] * 30_000 * n)),
    scaled(
        "/apply-template, 400 messages", lambda n: llama("/apply-template", messages=turns(400 * n))
    ),
    scaled(
        "/v2/rerank, 10 documents",
        lambda n: llama("/v2/rerank", model="rank", query="a", documents=[text(50)] * 10 * n),
        loaded=("rank",),
    ),
    scaled(
        "a POST of 100 kB to an external engine",
        lambda n: llama("/any/path", model="outside", padding=text(100_000 * n)),
        loaded=("outside",),
    ),
    polled("llama-server's lists", get("/props?model=bench"), get("/models")),
    polled("recent requests", get("/requests")),
    polled("a model's files", get("/models/bench/files")),
    polled("reloads", Call("/reload")),
    Disturbance(
        "/models/load and /models/unload",
        lambda n: [llama(f"/models/{verb}", model="other") for verb in ("load", "unload")] * n,
        tenfold=(200,),
        at_once=1,
    ),
]

EVERY_SAMPLER = {"dry_multiplier": 0.8, "dry_penalty_last_n": -1, "xtc_probability": 0.5}
EVERY_SAMPLER |= {"typical_p": 0.9, "top_n_sigma": 2, "dynatemp_range": 0.5}

SAMPLERS = [
    scaled("every sampler, after 2 kB", lambda n: completion("ab" * 1000 * n, **EVERY_SAMPLER)),
    scaled(
        "6 sequence breakers",
        lambda n: completion(dry_multiplier=0.8, dry_sequence_breakers=words(6 * n, 3)),
    ),
    scaled(
        "a grammar of 1,000 words",
        lambda n: completion(grammar="root ::= " + " | ".join(map(json.dumps, words(1000 * n)))),
    ),
    scaled(
        "a json_schema of 50 members",
        lambda n: completion(
            json_schema={"properties": {name: {"type": "integer"} for name in words(50 * n)}}
        ),
    ),
]

TABLE = OVERLOADS + TEMPLATES_AND_SCHEMAS + MEDIA + OLLAMA + LLAMA_SERVER + SAMPLERS
