"""Inputs to embed or rerank that pass the context: cut when asked, and refused otherwise."""

import pytest

from harness import EMBEDDING_MODEL, RERANK_MODEL, reference
from harness.answers import error_of
from harness.facts import vary

EMBEDDER, RERANKER = EMBEDDING_MODEL.stem, RERANK_MODEL.stem
CONTEXT = 64
WORDS = ["red", "house", "river", "music", "seven", "engine", "cat"]  # a token each


def words(count):
    return " ".join(WORDS[index * index % 11 % len(WORDS)] for index in range(count))


@pytest.fixture(scope="module")
def server(module_roomd, embedding_model, rerank_model, tmp_path_factory):
    # It spells what the model gets without a template.
    keys = {"tokenizer.chat_template.rerank": "[CLS]{query} [SEP]{document}[SEP]"}
    templated = vary(rerank_model, tmp_path_factory.mktemp("model") / "templated.gguf", keys)
    config = f"[model cutting]\npath = {embedding_model}\ntruncate = true\n"
    config += f"[model cutting-ranker]\npath = {rerank_model}\ntruncate = true\n"
    return module_roomd(embedding_model, rerank_model, templated, config=config, context=CONTEXT)


def embed(server, text, model=EMBEDDER, **fields):
    return server.post("/v1/embeddings", {"model": model, "input": text} | fields)


def embedded(server, text, **fields):
    answer = embed(server, text, **fields)
    body = answer.expect()
    assert answer.headers["X-Roomd-Ignored"] is None
    return body["usage"]["total_tokens"], pytest.approx(body["data"][-1]["embedding"], abs=1e-4)


def rerank(server, query, document, model=RERANKER, **fields):
    return server.post(
        "/v1/rerank", {"model": model, "query": query, "documents": document} | fields
    )


def ranked(server, query, document, **fields):
    body = rerank(server, query, [document], **fields).expect()
    return body["usage"]["total_tokens"], round(body["results"][0]["relevance_score"], 3)


@pytest.mark.parametrize(
    ("fields", "tokens"),
    [
        ({"truncate": True}, CONTEXT),
        ({"truncate": "END"}, CONTEXT),
        ({"truncate_prompt_tokens": -1}, CONTEXT),
        ({"truncate_prompt_tokens": 10**6}, CONTEXT),
        ({"truncate_prompt_tokens": 12, "truncation_side": "right"}, 12),
        ({"model": "cutting"}, CONTEXT),
    ],
)
@pytest.mark.parametrize("length", [CONTEXT - 1, 200_000])
def test_a_cut_input_is_its_start_with_both_framing_tokens(server, fields, tokens, length):
    count, vector = embedded(server, words(length), **fields)
    assert count == tokens
    assert embed(server, words(tokens - 2)).expect()["data"][0]["embedding"] == vector


def test_inputs_after_a_cut_one_and_token_ids(server):
    alone = embed(server, "a cat").expect()["data"][0]["embedding"]
    assert embedded(server, [words(99), "a cat"], truncate=True) == (CONTEXT + 4, alone)
    ids = reference.bert(EMBEDDING_MODEL).tokens(words(99))
    start = embed(server, words(CONTEXT - 2)).expect()["data"][0]["embedding"]
    assert embedded(server, ids, truncate=True) == (CONTEXT, start)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"model": "cutting", "truncate": False},
        {"model": "cutting", "truncate": "NONE"},
        {"model": "cutting", "truncate": "START"},
        {"truncate_prompt_tokens": 9, "truncation_side": "left"},
    ],
)
def test_nothing_else_is_cut(server, fields):
    error = error_of(embed(server, words(99), **fields), 400, "context_length_exceeded")
    assert "`truncate`" in error["message"]


def test_a_wish_to_cut_the_start_is_reported(server):
    assert embed(server, "a", truncate="START").headers["X-Roomd-Ignored"] == "truncate"


@pytest.mark.parametrize("model", [RERANKER, "templated"])
@pytest.mark.parametrize(
    ("fields", "given", "kept"),
    [
        ({"truncate": True}, (5, 9), (5, 9)),
        ({"truncate": True}, (5, 50_000), (5, 56)),
        ({"truncate": True}, (99, 7), (54, 7)),
        ({"truncate": True}, (99, 99), (30, 31)),
        ({"truncate_prompt_tokens": 20}, (5, 99), (5, 12)),
        ({"max_tokens_per_doc": 6}, (5, 9), (5, 6)),
        ({"max_tokens_per_doc": 4096}, (5, 99), (5, 56)),
    ],
)
def test_the_longer_of_query_and_document_gives_way(server, model, fields, given, kept):
    cut = ranked(server, *map(words, given), model=model, **fields)
    assert cut == ranked(server, *map(words, kept))
    assert cut[0] == sum(kept) + 3


def test_a_rerankers_setting_and_the_documents_that_it_returns(server):
    documents = [words(99), "A cat.", words(200)]
    error_of(rerank(server, "cat", documents), 400, "context_length_exceeded")
    body = rerank(server, "cat", documents, "cutting-ranker", return_documents=True).expect()
    assert body["usage"]["total_tokens"] == 2 * CONTEXT + 7
    assert {r["index"]: r["document"]["text"] for r in body["results"]} == dict(
        enumerate(documents)
    )
    error = error_of(rerank(server, "a", ["b"], truncate_prompt_tokens=4), 400, "invalid_request")
    assert "too few" in error["message"]
