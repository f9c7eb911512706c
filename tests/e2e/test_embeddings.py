"""/v1/embeddings and /v1/rerank, against the original models run in numpy."""

import base64

import numpy as np
import openai
import pytest

from harness import EMBEDDING_MODEL, RERANK_MODEL, reference
from harness.answers import error_of
from harness.room import refusal

EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
EMBEDDER, RERANKER = EMBEDDING_MODEL.stem, RERANK_MODEL.stem
TEXTS = [
    "The cat sits on the mat.",
    "Straße in Köln, 東京 and naïve café",
    "def add(a, b):\n    return a + b",
    "Memory is shared between the processor and its graphics. " * 14,
    "a",
]
QUERY = "How many people live in Berlin?"
DOCUMENTS = [
    "Bananas are yellow.",
    "Berlin has a population of 3,520,031 registered inhabitants.",
    "Berlin is well known for its museums.",
]
REQUESTS = {
    EMBEDDINGS: {"model": EMBEDDER, "input": "a"},
    RERANK: {"model": RERANKER, "query": QUERY, "documents": DOCUMENTS},
}


@pytest.fixture(scope="module")
def server(module_roomd, embedding_model, rerank_model, tiny_model):
    return module_roomd(embedding_model, rerank_model, tiny_model)


def post(server, path, **fields):
    return server.post(path, REQUESTS[path] | fields)


def vectors(server, texts, **fields):
    answer = server.openai.embeddings.create(model=EMBEDDER, input=texts, **fields)
    assert [entry.index for entry in answer.data] == list(range(len(answer.data)))
    return np.array([entry.embedding for entry in answer.data])


def test_a_batch_matches_the_original_in_order(server):
    for text, vector in zip(TEXTS, vectors(server, TEXTS), strict=True):
        assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-5)
        assert vector @ reference.embedding(text) >= 0.999, text


def test_order_is_kept_across_the_engines_batches(server):
    pair = vectors(server, ["cat", "engine"])
    picks = np.random.default_rng(1).integers(0, 2, 80)
    many = vectors(server, [["cat", "engine"][pick] for pick in picks])
    assert ((many @ pair.T).argmax(1) == picks).all()


@pytest.mark.parametrize("dimensions", [None, 1, 2, 3, 64, 384])
def test_both_encodings_hold_the_same_floats(server, dimensions):
    floats, packed = (
        post(server, EMBEDDINGS, encoding_format=name, dimensions=dimensions).expect()["data"][0]
        for name in (None, "base64")
    )
    unpacked = np.frombuffer(base64.b64decode(packed["embedding"], validate=True), "<f4")
    assert (unpacked == np.float32(floats["embedding"])).all()
    start = vectors(server, "a")[0][:dimensions]
    assert unpacked == pytest.approx(start / np.linalg.norm(start), abs=1e-5)


def test_token_arrays_and_usage(server):
    tokens = [reference.bert(EMBEDDING_MODEL).tokens(text) for text in TEXTS[:2]]
    assert vectors(server, tokens) == pytest.approx(vectors(server, TEXTS[:2]), abs=1e-4)
    assert len(vectors(server, tokens[0])) == 1
    answer = openai.types.CreateEmbeddingResponse.model_validate(
        post(server, EMBEDDINGS, input=TEXTS[:2], user="me").expect()
    )
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == sum(map(len, tokens))
    assert answer.model == EMBEDDER


def test_the_whole_context_is_usable_and_no_more(server):
    assert post(server, EMBEDDINGS, input="cat " * 510).expect()["usage"]["total_tokens"] == 512
    answer = post(server, EMBEDDINGS, input=["a", "cat " * 511])
    error = error_of(answer, 400, "context_length_exceeded")
    assert (error["prompt_tokens"], error["context_length"]) == (513, 512)
    error_of(post(server, RERANK, documents=["cat " * 511]), 400, "context_length_exceeded")


def test_rerank_matches_the_original(server):
    results = server.openai.post("/rerank", body=REQUESTS[RERANK], cast_to=object)["results"]
    expected = [reference.rerank_score(QUERY, document) for document in DOCUMENTS]
    assert [result["index"] for result in results] == list(np.argsort(expected)[::-1])
    for result in results:
        assert result.keys() == {"index", "relevance_score"}
        assert result["relevance_score"] == pytest.approx(expected[result["index"]], abs=0.05)


def test_rerank_keeps_the_best_and_returns_them(server):
    everything = post(server, RERANK, top_n=99).expect()
    documents = [{"text": DOCUMENTS[0]}, *DOCUMENTS[1:]]
    best = post(server, RERANK, documents=documents, top_n=2, return_documents=True).expect()
    assert best["results"] == [
        result | {"document": {"text": DOCUMENTS[result["index"]]}}
        for result in everything["results"][:2]
    ]
    assert best["usage"] == everything["usage"]


def test_a_separator_in_a_document_stays_text(server):
    empty, spelled = (
        post(server, RERANK, documents=[text]).expect()["usage"]["total_tokens"]
        for text in ("", "[SEP]")
    )
    assert spelled - empty > 1


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        (EMBEDDINGS, {"input": None}, "input"),
        (EMBEDDINGS, {"input": []}, "input"),
        (EMBEDDINGS, {"input": ["a", {}]}, "input"),
        (EMBEDDINGS, {"input": [10**6]}, "input"),
        (EMBEDDINGS, {"input": ["a"] * 2049}, "input"),
        (EMBEDDINGS, {"dimensions": 385}, "dimensions"),
        (EMBEDDINGS, {"dimensions": 0}, "dimensions"),
        (EMBEDDINGS, {"encoding_format": "int8"}, "encoding_format"),
        (EMBEDDINGS, {"model": "tiny"}, "model"),
        (RERANK, {"query": None}, "query"),
        (RERANK, {"documents": []}, "documents"),
        (RERANK, {"documents": ["a"] * 2048}, "documents"),
        (RERANK, {"documents": ["a", {"image": "x"}]}, "documents[1]"),
        (RERANK, {"top_n": 0}, "top_n"),
        (RERANK, {"model": EMBEDDER}, "model"),
    ],
)
def test_bad_input_names_its_field(server, path, fields, param):
    assert error_of(post(server, path, **fields), 400, "invalid_request")["param"] == param


def test_refusal_and_unknown_model(roomd, embedding_model, rerank_model):
    full = roomd(embedding_model, rerank_model, memory_limit="1MiB")
    for path in REQUESTS:
        assert refusal(post(full, path))["bound_by"] == "limit"
        error_of(post(full, path, model="absent"), 404, "model_not_found")
