"""LoRA adapters with random weights, for the tiny model."""

import gguf
import numpy as np

from .media import TINY_WIDTH

QUERY_WIDTH = 128


def write_adapter(path, seed=0, *, rank=4, width=TINY_WIDTH, architecture="qwen3", target="attn_q"):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", rank)
    random = np.random.default_rng(seed)
    for layer in range(2):
        for half, size in (("a", (rank, width)), ("b", (QUERY_WIDTH, rank))):
            values = random.normal(0, size[1] ** -0.5, size).astype(np.float32)
            writer.add_tensor(f"blk.{layer}.{target}.weight.lora_{half}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
