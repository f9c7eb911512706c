"""A model's facts as the daemon reads them, beside libllama's, and files that vary them."""

import json
import struct

from .programs import run, with_runtime

ALIGNMENT_BYTES = 32


def compare(*paths):
    """For each file, the daemon's facts and the names of those on which libllama differs."""
    command = with_runtime("tests/tools/worker/compare_info", *paths)
    lines = run(command, timeout=600, errors="replace").stdout.splitlines()
    assert len(lines) == len(paths)
    return [
        (
            both["ours"],
            {name for name, fact in both["theirs"].items() if both["ours"][name] != fact},
        )
        for both in map(json.loads, lines)
    ]


def string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def pair(key, value):
    if isinstance(value, bool):
        return string(key) + struct.pack("<I?", 7, value)
    if isinstance(value, int):
        return string(key) + struct.pack("<II", 4, value)
    if isinstance(value, list):
        return string(key) + struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(string, value))
    return string(key) + struct.pack("<I", 8) + string(value)


def vary(source, path, keys=None, texts=None):
    """Copies a GGUF with `keys` set, or removed for None, and each of `texts` replaced."""
    keys, original = keys or {}, source.read_bytes()
    rest = original[24:]
    for old, new in ({key: f"old.{key}.old" for key in keys} | (texts or {})).items():
        rest = rest.replace(string(old), string(new), 1)
    added = [pair(key, value) for key, value in keys.items() if value is not None]
    grown_bytes = len(b"".join([*added, pair("padding", ""), rest])) + 24 - len(original)
    added.append(pair("padding", " " * (-grown_bytes % ALIGNMENT_BYTES)))
    count = struct.unpack_from("<Q", original, 16)[0] + len(added)
    path.write_bytes(b"".join([original[:16], struct.pack("<Q", count), *added, rest]))
    return path


def with_infill(source, path, marks=("pre", "suf", "mid")):
    """Copies a random-weight model, with its tokens from 259 on as fill-in-the-middle marks."""
    ids = {f"tokenizer.ggml.fim_{mark}_token_id": 259 + i for i, mark in enumerate(marks)}
    return vary(source, path, ids)
