"""Random-weight projectors for the tiny models, drawn pictures, and requests that hold them."""

import base64
import io

import gguf
import numpy as np
from PIL import Image, ImageDraw, ImageFont

TINY_WIDTH = 64
SIDE_PER_TOKEN = 32  # of a "grid" projector


def layer(prefix, width, attention):
    sizes = {name: [width] for name in ("ln1", "ln2")} | attention
    sizes |= {name: [width, width] for name in ("attn_out", "ffn_up", "ffn_down")}
    return {f"{prefix}.blk.0.{name}": size for name, size in sizes.items()}


def with_biases(sizes):
    weights = {f"{name}.weight": size for name, size in sizes.items()}
    return weights | {f"{name}.bias": size[:1] for name, size in sizes.items()}


def grid(width, output):
    """Qwen's kind: a token for each 32 x 32 pixels, with M-RoPE. It goes with kind="hybrid"."""
    sizes = layer("v", width, {"attn_qkv": [3 * width, width]})
    sizes |= {"v.patch_embd": [width, 3, 16, 16], "v.post_ln": [width]}
    sizes |= {"mm.0": [4 * width, 4 * width], "mm.2": [output, 4 * width]}
    plain = {"v.patch_embd.weight.1": [width, 3, 16, 16], "v.position_embd.weight": [2304, width]}
    keys = {"image_size": 768, "patch_size": 16, "spatial_merge_size": 2}
    return "qwen3vl_merger", "vision", keys, with_biases(sizes) | plain


def whole(width, output):
    """Gemma 3's kind: always 64 tokens, which attend to each other. It goes with kind="swa"."""
    sizes = layer("v", width, {f"attn_{name}": [width, width] for name in "qkv"})
    sizes |= {"v.patch_embd": [width, 3, 4, 4], "v.post_ln": [width]}
    plain = {"v.position_embd.weight": [1024, width], "mm.soft_emb_norm.weight": [width]}
    plain |= {"mm.input_projection.weight": [width, output]}
    return "gemma3", "vision", {"image_size": 128, "patch_size": 4}, with_biases(sizes) | plain


def hearing(width, output):
    """Qwen2-Audio's kind: 750 tokens for each 30 s that have begun."""
    sizes = layer("a", width, {f"attn_{name}": [width, width] for name in "qkv"})
    tensors = with_biases(sizes | {"a.post_ln": [width], "mm.a.fc": [output, width]})
    del tensors["a.blk.0.attn_k.bias"]
    for number, inputs in ((1, 128), (2, width)):
        tensors[f"a.conv1d.{number}.weight"] = [width, inputs, 3]
        tensors[f"a.conv1d.{number}.bias"] = [width, 1]
    tensors["a.position_embd.weight"] = [1500, width]
    return "qwen2a", "audio", {"num_mel_bins": 128}, tensors


def write_projector(path, kind=grid, *, width=64, output=TINY_WIDTH, seed=0, named=None):
    """`named` is a projector type to put in place of the true one."""
    projector_type, sense, keys, tensors = kind(width, output)
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_string("clip.projector_type", named or projector_type)
    writer.add_bool(f"clip.has_{sense}_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    keys |= {"projection_dim": output, "embedding_length": width, "feed_forward_length": width}
    for key, value in (keys | {"block_count": 1, "attention.head_count": 2}).items():
        writer.add_uint32(f"clip.{sense}.{key}", value)
    writer.add_float32(f"clip.{sense}.attention.layer_norm_epsilon", 1e-6)
    for key in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{key}", [0.5] * 3)
    random = np.random.default_rng(seed)
    for name, size in tensors.items():
        mean = len(size) == 1 and name.endswith("weight")
        number = np.float16 if "conv1d" in name and name.endswith("weight") else np.float32
        writer.add_tensor(name, random.normal(mean, size[-1] ** -0.5, size).astype(number))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def noise(seed, size=(320, 192)):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return Image.fromarray(pixels)


def drawing(shape, colour):
    image = Image.new("RGB", (512, 512), "white")
    getattr(ImageDraw.Draw(image), shape)((106, 106, 406, 406), fill=colour)
    return image


def lettering(text):
    image = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(image).text((256, 256), text, "black", ImageFont.load_default(96), anchor="mm")
    return image


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def encoded(picture):
    """Base64 of a file's bytes, or of an image as PNG."""
    return base64.b64encode(picture if isinstance(picture, bytes) else saved(picture)).decode()


def data_url(picture):
    return f"data:image/png;base64,{encoded(picture)}"


def chat_part(picture):
    url = picture if isinstance(picture, str) else data_url(picture)
    return {"type": "image_url", "image_url": {"url": url}}


def messages_block(picture):
    source = {"type": "base64", "media_type": "image/png", "data": encoded(picture)}
    return {"type": "image", "source": source}


def responses_part(picture):
    return {"type": "input_image", "image_url": data_url(picture)}


def user(*parts):
    content = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
    return {"role": "user", "content": content}


def send(server, *messages, model="eye", **fields):
    body = {"model": model, "messages": list(messages), "max_tokens": 3, "temperature": 0}
    return server.post(
        "/v1/chat/completions", body | {"logprobs": True, "top_logprobs": 3} | fields
    )


def ask(server, *messages, **fields):
    return send(server, *messages, **fields).expect()


def scores(answer):
    places = answer["choices"][0]["logprobs"]["content"]
    return [top["logprob"] for place in places for top in place["top_logprobs"]]


def cached(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def length(answer):
    return answer["usage"]["prompt_tokens"]


def peak_bytes(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
