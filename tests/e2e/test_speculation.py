"""Drafts change how fast an answer comes, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from test_serving_cache import CONTEXT, EXACT, KINDS, TOLERANCE, cached, complete, text

A, B = ord("A"), ord("B")
# Mostly A and sometimes B, whatever the weights: long runs of right guesses, and then a wrong one.
RUNS = {"logit_bias": {A: 100, B: 40}, "temperature": 20, "top_k": 2, "top_p": 1, "min_p": 0}
ROUNDS_MAX = 30


class Trial:
    """Compares a speculating server with a plain one, and counts its drafts."""

    def __init__(self, kind, server, plain):
        self.kind, self.server, self.plain = kind, server, plain
        self.accepted = self.rejected = 0

    def ask(self, prompt, max_tokens, **fields):
        answer = complete(self.server, self.kind, prompt, max_tokens, **fields)
        wanted = complete(self.plain, self.kind, prompt, max_tokens, **fields)
        assert "draft_n" not in wanted["timings"]
        pairs = zip(answer["choices"], wanted["choices"], strict=True)
        if all(agree(got, want) for got, want in pairs):
            assert answer["usage"]["completion_tokens"] == wanted["usage"]["completion_tokens"]
        self.count(answer)
        return answer

    def count(self, answer):
        accepted = answer["timings"].get("draft_n_accepted", 0)
        self.accepted += accepted
        self.rejected += answer["timings"].get("draft_n", 0) - accepted

    def rounds(self):
        """Seeds, until guesses have been both right and wrong: drafting depends on timing too."""
        for seed in range(ROUNDS_MAX):
            yield seed
            if self.accepted >= 20 and self.rejected >= 5:
                return
            # A new engine has not learned yet that a model this small gains little from drafts.
            self.server.post(f"/models/{self.kind}/unload").expect()
        pytest.fail(f"{self.accepted} drafted tokens were accepted and {self.rejected} rejected")


def agree(got, wanted):
    """False after a numerical tie, from which on the two have different contexts."""
    ours, theirs = got["logprobs"], wanted["logprobs"]
    for i, (token, other) in enumerate(zip(ours["tokens"], theirs["tokens"], strict=False)):
        assert abs(ours["token_logprobs"][i] - theirs["token_logprobs"][i]) < TOLERANCE, i
        if token != other:
            return False
    assert (got["text"], got["finish_reason"]) == (wanted["text"], wanted["finish_reason"])
    return True


@pytest.fixture(scope="module")
def servers(module_roomd, make_model):
    models = [make_model(kind, kind=kind) for kind in KINDS]
    return {
        "plain": module_roomd(*models, speculation="off", kv_layout="split", **EXACT),
        "unified": module_roomd(*models, ubatch_size=64, log_level="debug", **EXACT),
        "split": module_roomd(*models, ubatch_size=64, kv_layout="split", **EXACT),
    }


def trial_of(servers, kind, layout="unified"):
    yield Trial(kind, servers[layout], servers["plain"])
    servers[layout].post(f"/models/{kind}/unload").expect()


@pytest.fixture(params=[f"{kind}-{layout}" for kind in KINDS for layout in ("unified", "split")])
def trial(request, servers):
    yield from trial_of(servers, *request.param.split("-"))


@pytest.fixture
def dense(servers):
    yield from trial_of(servers, "dense")


def test_greedy_output_is_the_same(trial):
    # Over a few letters, a random model falls into cycles and out of them again.
    for seed in trial.rounds():
        letters = dict.fromkeys(range(A, A + 2 + seed % 3), 60)
        trial.ask(text(seed, 40), 150, logit_bias=letters)


def test_seeded_output_is_the_same_and_its_cache_is_sound(trial):
    for seed in trial.rounds():
        prompt = text(seed, 40)
        prompt += trial.ask(prompt, 150, seed=seed, **RUNS)["choices"][0]["text"]
        assert cached(trial.ask(prompt + "12", 8)) >= len(prompt) - 65


def test_streams_that_overfill_the_pool_get_their_own_answers(trial):
    for seed in trial.rounds():
        with ThreadPoolExecutor(3) as pool:
            asked = [
                pool.submit(trial.ask, text(seed + length, 60), length, seed=seed + length, **RUNS)
                for length in (150, 200, 400)
            ]
        for each in asked:
            each.result()


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 3},
        {"stop": ["A" * 30 + "B"]},
        {"frequency_penalty": 0.5, "repeat_penalty": 1.05},
        {"logprobs": 3},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_request_settings_hold_within_a_draft(dense, fields):
    for seed in dense.rounds():
        dense.ask(text(seed, 20), 140, seed=seed, **RUNS | fields)


def test_a_grammar_holds_within_a_draft(servers):
    letters = {"type": "array", "items": {"enum": ["A" * 20, "AB"]}, "minItems": 6, "maxItems": 6}
    schema = {"type": "object", "properties": {"A": letters}, "required": ["A"]}
    body = RUNS | {
        "model": "dense",
        "messages": [{"role": "user", "content": "A" * 40}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
    }
    trial = Trial("dense", servers["unified"], servers["plain"])
    for seed in trial.rounds():
        got, wanted = (
            server.post("/v1/chat/completions", body | {"seed": seed}).expect()
            for server in (trial.server, trial.plain)
        )
        assert got["choices"] == wanted["choices"]
        trial.count(got)


def test_a_draft_ends_at_max_tokens_and_at_the_end_of_the_context(dense):
    only_a = {"logit_bias": {A: 100}}
    for max_tokens in range(1, 40, 3):
        assert dense.ask("A" * 80, max_tokens, **only_a)["choices"][0]["text"] == "A" * max_tokens
    assert dense.ask("A" * 400, CONTEXT, **only_a)["usage"]["total_tokens"] == CONTEXT
    assert dense.accepted


def test_text_that_never_repeats_gets_no_drafts(dense):
    answer = dense.ask("1", 20, frequency_penalty=2, repeat_penalty=10)
    assert len(set(answer["choices"][0]["text"])) == 20
    assert "draft_n" not in answer["timings"]


def test_max_draft_bounds_a_step(roomd, tiny_model):
    server = roomd(tiny_model, max_draft=1)
    timings = complete(server, "tiny", "A" * 80, 100, logit_bias={A: 100})["timings"]
    assert 0 < timings["draft_n"] <= 50
