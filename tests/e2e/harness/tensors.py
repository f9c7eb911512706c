"""Copies of a GGUF with other tensors."""

import io
import math
import struct

from .facts import ALIGNMENT_BYTES, string

NUMBER_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
TEXT, ARRAY, F32 = 8, 9, 0


def _take(file, code):
    return struct.unpack(f"<{code}", file.read(struct.calcsize(f"<{code}")))


def _value(file, kind):
    if kind == ARRAY:
        kind, count = _take(file, "IQ")
        return [_value(file, kind) for _ in range(count)]
    return file.read(_take(file, "Q")[0] if kind == TEXT else NUMBER_BYTES[kind])


def _aligned(size):
    return size + -size % ALIGNMENT_BYTES


def with_tensors(source, path, changes):
    """`changes` maps a name to None, to drop it, or to the dimensions of F32 zeros in a hole."""
    whole = source.read_bytes()
    file = io.BytesIO(whole)
    tensor_count, pair_count = _take(file, "8xQQ")
    for _ in range(pair_count):
        _value(file, TEXT)
        _value(file, *_take(file, "I"))
    pairs = whole[16 : file.tell()]
    old = [
        (_value(file, TEXT).decode(), _take(file, f"{_take(file, 'I')[0]}Q"), *_take(file, "IQ"))
        for _ in range(tensor_count)
    ]
    data = whole[_aligned(file.tell()) :]
    ends = [offset for *_, offset in old[1:]] + [len(data)]
    new = [
        (name, dims, kind, data[offset:end], end - offset)
        for (name, dims, kind, offset), end in zip(old, ends, strict=True)
        if name not in changes
    ]
    new += [(name, dims, F32, b"", 4 * math.prod(dims)) for name, dims in changes.items() if dims]
    header, places, end = whole[:8] + struct.pack("<Q", len(new)) + pairs, [], 0
    for name, dims, kind, content, size in new:
        header += string(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, end)
        places.append((end, content))
        end += _aligned(size)
    with open(path, "wb") as out:
        start = _aligned(out.write(header))
        for offset, content in places:
            out.seek(start + offset)
            out.write(content)
        out.truncate(start + end)
    return path
