"""A new picture on a loaded model, a swap to another model, and a second question about it."""

import base64
import struct
import zlib
from functools import partial

import harness
from bench.case import BASELINE, Case
from bench.load import stream_all
from harness import room
from harness.smolvlm import MODEL, PROJECTOR

CONTEXT = 2048
SIDE = 512


def gradient_png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + bytes([y // 2, 64, 255 - y // 2]) * SIDE for y in range(SIDE))
    header = b"IHDR" + struct.pack(">IIBBBBB", SIDE, SIDE, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, [header, b"IDAT" + zlib.compress(rows), b"IEND"])
    )


def first_token_ms(server, model, *content):
    """A chat stream opens before its first token, so this times an answer of one token."""
    body = {"model": model, "messages": [{"role": "user", "content": content}], "max_tokens": 1}
    return 1000 * stream_all(server, "/v1/chat/completions", [body])[0][0].end_s


def measure(picture, server):
    def text(words):
        return {"type": "text", "text": words}

    first_token_ms(server, "bench", text("Hello"))
    new_ms = first_token_ms(server, "bench", picture, text("What is this?"))
    first_token_ms(server, "other", text("Hello"))
    back_ms = first_token_ms(server, "bench", picture, text("Which colours does it have?"))
    return {"first token, new picture, ms": new_ms, "first token after a swap, ms": back_ms}


def cases(setup):
    other = setup.real_model()
    if not MODEL.exists():
        harness.run([harness.ROOT / "scripts/get-model", "tests"], cwd=harness.ROOT, timeout=None)
    flags = {"context": CONTEXT, "config": f"[model bench]\nmmproj = {PROJECTOR}"}
    with setup.roomd(MODEL, **flags)() as sizer:
        need_bytes = room.plan(sizer, "bench")["required_bytes"]

    def roomd():
        server = setup.roomd(MODEL, memory_limit=need_bytes * 11 // 10, **flags)()
        harness.link_model(other, server.models_dir, "other")
        return server

    # The router pairs a model with the projector in its folder.
    pair = setup.folder / "pair"
    pair.mkdir(exist_ok=True)
    for file in (MODEL, PROJECTOR):
        harness.link_model(file, pair)
    router = setup.llama_router(
        {"bench": pair, "other": other}, models_max=1, ctx_size=CONTEXT, fit="off", no_warmup=True
    )
    url = f"data:image/png;base64,{base64.b64encode(gradient_png()).decode()}"
    picture = {"type": "image_url", "image_url": {"url": url}}
    servers = {BASELINE: router, "roomd": roomd}
    yield Case(f"{MODEL.stem}, a picture", servers, partial(measure, picture))
