"""convert_whisper.py FOLDER OUT.bin

Converts one of OpenAI's Whisper models from Hugging Face's layout to whisper.cpp's, for the test of
transcriptions.
"""

import struct
import sys
from pathlib import Path
from typing import BinaryIO

import gguf
import numpy as np
from numpy.typing import NDArray

from convert_model import read_json, read_weights

MAGIC, F16 = 0x67676D6C, 1
SIZES = (
    "vocab_size max_source_positions d_model encoder_attention_heads encoder_layers "
    "max_target_positions d_model decoder_attention_heads decoder_layers num_mel_bins"
)
# In order: an earlier one may hold a later one.
RENAMES = {
    "model.": "",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    ".layers.": ".blocks.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def write_numbers(out: BinaryIO, *numbers: int) -> None:
    out.write(struct.pack(f"<{len(numbers)}i", *numbers))


def write_vocabulary(out: BinaryIO, folder: Path) -> None:
    byte_of = {letter: byte for byte, letter in gguf.vocab.bytes_to_unicode().items()}
    ids = read_json(folder / "vocab.json")
    write_numbers(out, len(ids))
    for token in sorted(ids, key=ids.__getitem__):
        write_numbers(out, len(token))
        out.write(bytes(byte_of[letter] for letter in token))


def write_tensor(out: BinaryIO, name: str, values: NDArray[np.float32]) -> None:
    for old, new in RENAMES.items():
        name = name.replace(old, new)
    is_matrix = values.ndim > 1 and "positional" not in name
    if ".conv" in name and not is_matrix:
        values = values.reshape(-1, 1)
    write_numbers(out, values.ndim, len(name), is_matrix, *reversed(values.shape))
    out.write(name.encode() + values.astype("<f2" if is_matrix else "<f4").tobytes())


def convert(folder: Path, path: Path) -> None:
    config = read_json(folder / "config.json")
    filters = np.array(read_json(folder / "preprocessor_config.json")["mel_filters"], "<f4")
    partial = path.with_suffix(".part")
    with partial.open("wb") as out:
        write_numbers(out, MAGIC, *(config[key] for key in SIZES.split()), F16, *filters.shape)
        out.write(filters.tobytes())
        write_vocabulary(out, folder)
        for name, values in read_weights(folder).items():
            if name.startswith("model."):
                write_tensor(out, name, values)
    partial.rename(path)


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
