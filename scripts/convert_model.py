"""convert_model.py FOLDER OUT.gguf

Converts the few Hugging Face models that roomd starts and tests with: SmolLM2, SmolVLM and Granite
4.0 350M to Q8_0, and the MiniLM encoders to F32. SmolVLM's projector goes beside OUT. It is not a
general converter.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[np.float32]]
Json = dict[str, Any]

LLAMA_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
}
LLAMA_LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
PROJECTOR_NAMES = {
    "model.vision_model.embeddings.patch_embedding": "v.patch_embd",
    "model.vision_model.embeddings.position_embedding": "v.position_embd",
    "model.vision_model.post_layernorm": "v.post_ln",
    "model.connector.modality_projection.proj": "mm.model.fc",
}
PROJECTOR_LAYER_NAMES = {
    "layer_norm1": "ln1",
    "layer_norm2": "ln2",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.out_proj": "attn_out",
    "mlp.fc1": "ffn_up",
    "mlp.fc2": "ffn_down",
}
BERT_NAMES = {
    "embeddings.word_embeddings": "token_embd",
    "embeddings.position_embeddings": "position_embd",
    "embeddings.token_type_embeddings": "token_types",
    "embeddings.LayerNorm": "token_embd_norm",
}
BERT_RANK_NAMES = {"pooler.dense": "cls", "classifier": "cls.output"}
BERT_LAYER_NAMES = {
    "attention.self.query": "attn_q",
    "attention.self.key": "attn_k",
    "attention.self.value": "attn_v",
    "attention.output.dense": "attn_output",
    "attention.output.LayerNorm": "attn_output_norm",
    "intermediate.dense": "ffn_up",
    "output.dense": "ffn_down",
    "output.LayerNorm": "layer_output_norm",
}


def read_json(path: Path) -> Json:
    content: Json = json.loads(path.read_bytes())
    return content


def read_weights(folder: Path) -> Weights:
    """The model's floating-point tensors, as float32, named as in a model of text alone."""
    raw = np.memmap(folder / "model.safetensors", mode="r")
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    weights: Weights = {}
    for name, entry in json.loads(raw[8:start].tobytes()).items():
        if entry.get("dtype") not in ("F32", "BF16"):
            continue
        first, end = entry["data_offsets"]
        data: NDArray[Any] = np.array(raw[start + first : start + end])
        if entry["dtype"] == "BF16":  # the upper half of a float32
            data = data.view(np.uint16).astype(np.uint32) << 16
        name = name.removeprefix("bert.").replace(".text_model.", ".")
        weights[name] = data.view(np.float32).reshape(entry["shape"])
    return weights


def rename(
    weights: Weights, names: dict[str, str], layer_names: dict[str, str], prefix: str, layers: int
) -> Weights:
    names = names | {
        f"{prefix}.{layer}.{old}": f"blk.{layer}.{new}"
        for layer in range(layers)
        for old, new in layer_names.items()
    }
    return {
        f"{new}.{part}": weights[f"{old}.{part}"]
        for old, new in names.items()
        for part in ("weight", "bias")
        if f"{old}.{part}" in weights
    }


def add_vocabulary(writer: gguf.GGUFWriter, tokenizer: Json, tokens: list[str]) -> None:
    added = {
        token["id"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    writer.add_token_list(tokens)
    writer.add_token_types(
        [added.get(token, gguf.TokenType.NORMAL) for token in range(len(tokens))]
    )


def add_q8_0(writer: gguf.GGUFWriter, name: str, tensor: NDArray[np.float32]) -> None:
    if tensor.ndim != 2 or "position_embd" in name:
        writer.add_tensor(name, tensor)
    else:
        q8_0 = gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(name, gguf.quantize(tensor, q8_0), raw_dtype=q8_0)


def add_decoder(writer: gguf.GGUFWriter, config: Json, tokenizer: Json, weights: Weights) -> None:
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_size)

    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    add_vocabulary(writer, tokenizer, sorted(ids, key=ids.get))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(ids.get("<end_of_utterance>", config["eos_token_id"]))
    writer.add_add_bos_token(False)

    layers = config["num_hidden_layers"]
    weights = rename(weights, LLAMA_NAMES, LLAMA_LAYER_NAMES, "model.layers", layers)
    for name, tensor in weights.items():
        if ".attn_q." in name or ".attn_k." in name:
            # The original rotates row i of a head with row i + half; ggml rotates neighbours.
            rows = np.arange(len(tensor)).reshape(-1, 2, head_size // 2)
            tensor = tensor[rows.transpose(0, 2, 1).ravel()]
        add_q8_0(writer, name, tensor)


def add_llama(writer: gguf.GGUFWriter, folder: Path, config: Json, tokenizer: Json) -> None:
    own_file = folder / "chat_template.json"
    template = read_json(own_file if own_file.exists() else folder / "tokenizer_config.json")
    writer.add_tokenizer_pre("smollm")
    writer.add_chat_template(template["chat_template"])
    add_decoder(writer, config, tokenizer, read_weights(folder))


def add_granite(writer: gguf.GGUFWriter, folder: Path, config: Json, tokenizer: Json) -> None:
    """A Granite 4 without experts or Mamba layers is a Llama with four scales."""
    writer.add_tokenizer_pre("dbrx")
    writer.add_chat_template((folder / "chat_template.jinja").read_text())
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])
    weights = read_weights(folder)
    for layer in range(config["num_hidden_layers"]):
        old, new = f"model.layers.{layer}.shared_mlp", f"model.layers.{layer}.mlp"
        gate, up = np.split(weights[f"{old}.input_linear.weight"], 2)
        weights[f"{new}.gate_proj.weight"], weights[f"{new}.up_proj.weight"] = gate, up
        weights[f"{new}.down_proj.weight"] = weights[f"{old}.output_linear.weight"]
    add_decoder(writer, config, tokenizer, weights)


def word_piece(token: str) -> str:
    """BERT marks the pieces that continue a word, and GGUF those that begin one."""
    if token.startswith("##"):
        return token[2:]
    return token if token.startswith("[") and token.endswith("]") else "\u2581" + token


def add_bert(writer: gguf.GGUFWriter, folder: Path, config: Json, tokenizer: Json) -> None:
    ranks = config["architectures"] == ["BertForSequenceClassification"]
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.RANK if ranks else gguf.PoolingType.MEAN)

    ids = tokenizer["model"]["vocab"]
    writer.add_tokenizer_model("bert")
    add_vocabulary(writer, tokenizer, [word_piece(token) for token in sorted(ids, key=ids.get)])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_bos_token_id(ids["[CLS]"])
    writer.add_eos_token_id(ids["[SEP]"])
    writer.add_sep_token_id(ids["[SEP]"])
    writer.add_add_eos_token(True)
    writer.add_add_sep_token(False)  # one [SEP] between a pair, not two
    writer.add_unk_token_id(ids["[UNK]"])
    writer.add_pad_token_id(ids["[PAD]"])
    writer.add_mask_token_id(ids["[MASK]"])

    names = BERT_NAMES | (BERT_RANK_NAMES if ranks else {})
    layers = config["num_hidden_layers"]
    weights = rename(read_weights(folder), names, BERT_LAYER_NAMES, "encoder.layer", layers)
    for name, tensor in weights.items():
        writer.add_tensor(name, tensor)


def write(writer: gguf.GGUFWriter, out: Path) -> None:
    part = out.with_name(out.name + ".part")
    writer.write_header_to_file(part)
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    part.replace(out)


def convert_projector(folder: Path, config: Json, out: Path) -> None:
    vision = config["vision_config"]
    layers = vision["num_hidden_layers"]
    writer = gguf.GGUFWriter(None, "clip")
    writer.add_string("clip.projector_type", "idefics3")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    sizes = {
        "projection_dim": config["text_config"]["hidden_size"],
        "image_size": vision["image_size"],
        # As published it is four times this, and a picture takes 17 tiles in place of 2.
        "preproc_image_size": vision["image_size"],
        "patch_size": vision["patch_size"],
        "embedding_length": vision["hidden_size"],
        "feed_forward_length": vision["intermediate_size"],
        "block_count": layers,
        "attention.head_count": vision["num_attention_heads"],
        "projector.scale_factor": config["scale_factor"],
    }
    for key, size in sizes.items():
        writer.add_uint32(f"clip.vision.{key}", size)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", vision["layer_norm_eps"])
    for key in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{key}", read_json(folder / "preprocessor_config.json")[key])

    prefix = "model.vision_model.encoder.layers"
    weights = rename(read_weights(folder), PROJECTOR_NAMES, PROJECTOR_LAYER_NAMES, prefix, layers)
    for name, tensor in weights.items():
        add_q8_0(writer, f"v.{name}" if name.startswith("blk.") else name, tensor)
    write(writer, out)


def convert(folder: Path, out: Path) -> None:
    config = read_json(folder / "config.json")
    if "vision_config" in config:
        convert_projector(folder, config, out.with_name(f"mmproj-{out.name}"))
        config = config["text_config"]
    architecture = config["model_type"].removesuffix("moehybrid")
    writer = gguf.GGUFWriter(None, architecture)
    writer.add_name(folder.name)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    add_model = {"llama": add_llama, "granite": add_granite, "bert": add_bert}[architecture]
    add_model(writer, folder, config, read_json(folder / "tokenizer.json"))
    write(writer, out)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
