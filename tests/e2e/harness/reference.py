"""The original models, run in numpy from their published weights, to compare GGUFs against."""

from functools import cache
from math import erf

import numpy as np
from tokenizers import Tokenizer

from convert_model import read_json, read_weights

from .models import EMBEDDING_MODEL, REAL_MODEL, RERANK_MODEL
from .programs import DEPS


class Original:
    def __init__(self, gguf_path):
        folder = DEPS / "originals" / gguf_path.stem
        self.config = read_json(folder / "config.json")
        self.weights = read_weights(folder)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        self.head_size = self.config["hidden_size"] // self.config["num_attention_heads"]

    def tokens(self, text):
        return self.tokenizer.encode(text, padding=None, truncation=None).ids

    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def heads(self, name, x):
        return self.linear(name, x).reshape(len(x), -1, self.head_size).swapaxes(0, 1)

    def attend(self, queries, keys, values, causal):
        group = len(queries) // len(keys)
        scores = queries @ keys.repeat(group, 0).swapaxes(1, 2) / self.head_size**0.5
        if causal:
            scores = np.where(np.tri(scores.shape[1], dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ values.repeat(group, 0)
        return mixed.swapaxes(0, 1).reshape(scores.shape[1], -1)


class Llama(Original):
    def norm(self, name, x):
        scale = np.sqrt((x * x).mean(-1, keepdims=True) + self.config["rms_norm_eps"])
        return x / scale * self.weights[f"{name}.weight"]

    def rotate(self, x):
        half = self.head_size // 2
        angles = np.outer(range(x.shape[1]), self.config["rope_theta"] ** -(np.arange(half) / half))
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1).astype(np.float32)

    def logits(self, tokens):
        """One row for each position."""
        embeddings = self.weights["model.embed_tokens.weight"]
        x = embeddings[tokens]
        for layer in range(self.config["num_hidden_layers"]):
            at = f"model.layers.{layer}"
            h = self.norm(f"{at}.input_layernorm", x)
            q, k, v = (self.heads(f"{at}.self_attn.{name}_proj", h) for name in "qkv")
            mixed = self.attend(self.rotate(q), self.rotate(k), v, causal=True)
            x = x + self.linear(f"{at}.self_attn.o_proj", mixed)
            h = self.norm(f"{at}.post_attention_layernorm", x)
            gate = self.linear(f"{at}.mlp.gate_proj", h)
            h = gate * (1 + np.tanh(gate / 2)) / 2 * self.linear(f"{at}.mlp.up_proj", h)
            x = x + self.linear(f"{at}.mlp.down_proj", h)
        return self.norm("model.norm", x) @ embeddings.T


class Bert(Original):
    def norm(self, name, x):
        x = x - x.mean(-1, keepdims=True)
        x = x / np.sqrt(x.var(-1, keepdims=True) + self.config["layer_norm_eps"])
        return x * self.weights[f"{name}.LayerNorm.weight"] + self.weights[f"{name}.LayerNorm.bias"]

    def states(self, tokens, segments):
        x = (
            self.weights["embeddings.word_embeddings.weight"][tokens]
            + self.weights["embeddings.position_embeddings.weight"][: len(tokens)]
            + self.weights["embeddings.token_type_embeddings.weight"][segments]
        )
        x = self.norm("embeddings", x)
        for layer in range(self.config["num_hidden_layers"]):
            at = f"encoder.layer.{layer}"
            qkv = (self.heads(f"{at}.attention.self.{n}", x) for n in ("query", "key", "value"))
            h = self.linear(f"{at}.attention.output.dense", self.attend(*qkv, causal=False))
            x = self.norm(f"{at}.attention.output", x + h)
            h = self.linear(f"{at}.intermediate.dense", x)
            h = h * (1 + np.vectorize(erf, otypes=[np.float32])(h / 2**0.5)) / 2
            x = self.norm(f"{at}.output", x + self.linear(f"{at}.output.dense", h))
        return x


def real_model():
    return Llama(REAL_MODEL)


bert = cache(Bert)


def embedding(text):
    """What EMBEDDING_MODEL's original gives: the mean over the tokens, at unit length."""
    model = bert(EMBEDDING_MODEL)
    mean = model.states(model.tokens(text), 0).mean(0)
    return mean / np.linalg.norm(mean)


def rerank_score(query, document, *, segments=False):
    """The logit that RERANK_MODEL's original gives for [CLS] query [SEP] document [SEP].

    The original marks the document's tokens as segment 1. libllama puts every token in segment 0,
    and so does this, unless `segments` is set.
    """
    model = bert(RERANK_MODEL)
    first, second = model.tokens(query), model.tokens(document)[1:]
    states = model.states(first + second, [0] * len(first) + [int(segments)] * len(second))
    return float(model.linear("classifier", np.tanh(model.linear("pooler.dense", states[0])))[0])
