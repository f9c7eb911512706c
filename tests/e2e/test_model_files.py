"""The converted models against their originals, and the random-weight ones, all on llama-server,
so that a fault in a model is never taken for one in roomd."""

import math

import numpy as np
import pytest

from harness import END_OF_TURN, reference

pytestmark = pytest.mark.unsanitized  # none of roomd's code runs here

TEXTS = [
    "Hello, world! It's 12345.67 o'clock.",
    "  leading spaces,\ttabs\r\nand\n\n\nblank lines ",
    "naïve café, 日本語, Привет, 👩‍👩‍👧",
    "def f(x):\n        return {'a': x ** 2}  # done",
    "<|im_start|>user\nHi<|im_end|>\n",
]


def tokenize(server, text):
    return server.post("/tokenize", {"content": text, "parse_special": True}).expect()["tokens"]


def greedy(server, prompt, count, **fields):
    body = {"prompt": prompt, "n_predict": count, "temperature": 0, "return_tokens": True}
    return server.post("/completion", body | fields).expect()


@pytest.fixture(scope="module")
def converted(llama_server, real_model):
    return llama_server(real_model)


@pytest.fixture(scope="module")
def original():
    return reference.real_model()


def test_converted_model_gives_the_originals_token_ids(converted, original):
    for text in TEXTS:
        assert tokenize(converted, text) == original.tokens(text)


def test_converted_model_gives_the_originals_greedy_output(converted, original):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = converted.post("/apply-template", {"messages": messages}).expect()["prompt"]
    assert prompt.endswith("France?<|im_end|>\n<|im_start|>assistant\n")
    answer = greedy(converted, prompt, 7)
    assert "Paris" in answer["content"]

    # One pass over the prompt and the answer gives the original's choice at every step.
    tokens = original.tokens(prompt)
    logits = original.logits(tokens + answer["tokens"])[len(tokens) - 1 : -1]
    assert answer["tokens"] == logits.argmax(-1).tolist()


def test_converted_embedding_model_matches_the_original(llama_server, embedding_model):
    server = llama_server(embedding_model, embeddings=True)
    for text in ["A cat sits on the mat.", "Unaffordable GPUs, naïvely hoarded!"]:
        vector = server.post("/v1/embeddings", {"input": text}).expect()["data"][0]["embedding"]
        assert np.dot(vector, reference.embedding(text)) == pytest.approx(1, abs=1e-4)


def test_converted_rerank_model_matches_the_original(llama_server, rerank_model):
    query = "How many people live in Berlin?"
    documents = ["Berlin has 3.5 million inhabitants.", "Bananas are yellow."]
    server = llama_server(rerank_model, reranking=True)
    results = server.post("/v1/rerank", {"query": query, "documents": documents}).expect()[
        "results"
    ]
    assert [result["index"] for result in results] == [0, 1]
    for result in results:
        expected = reference.rerank_score(query, documents[result["index"]])
        assert result["relevance_score"] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "dense", "splits": 3},
        {"kind": "swa"},
        {"kind": "hybrid"},
        {"kind": "recurrent"},
        {"shape": "0.6b", "layers": 2, "vocab": 20000},
    ],
    ids=str,
)
def test_random_model_runs(llama_server, make_model, options):
    with llama_server(make_model("random", ascii=True, **options)) as server:
        assert tokenize(server, "A1ab\n<|im_end|>") == [65, 49, 264, 10, END_OF_TURN]
        answer = greedy(server, "hello", 40, n_probs=2)
    assert len(answer["tokens"]) == 40
    assert len(set(answer["tokens"])) > 5
    assert all(math.isfinite(step["logprob"]) for step in answer["completion_probabilities"])


def test_random_model_follows_its_seed(make_model):
    first, same, other = (make_model("m", seed=seed).read_bytes() for seed in (1, 1, 2))
    assert first == same != other
