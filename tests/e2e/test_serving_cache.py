"""However a request is batched, cached, shared or paused, it gets the answer it would get alone."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until

KINDS = ["dense", "swa", "hybrid", "recurrent"]
CONTEXT = 512
TOLERANCE = 0.01  # of a log-probability; what else is in a batch moves one by up to 0.003
# With 16-bit attention, the order of cells alone moves these models' figures by up to 0.1.
EXACT = {"context": CONTEXT, "kv_type": "f32", "flash_attention": "off"}
EXACT["save_conversations"] = "off"  # so that only the slots can supply a prefix


def text(seed, length):
    """Each digit and capital is one token."""
    return "".join(random.Random(seed).choices("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", k=length))


def complete(server, kind, prompt, max_tokens=12, **fields):
    body = {"model": kind, "prompt": prompt, "max_tokens": max_tokens, "temperature": 0}
    # Answers are capitals too, so that a next turn tokenizes as they were generated.
    capitals = dict.fromkeys(range(ord("A"), ord("Z") + 1), 60)
    body |= {"logprobs": 0, "logit_bias": capitals} | fields
    return server.post("/v1/completions", body).expect()


def cached(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


class Pair:
    """The server under test, and one that serves a request at a time from an empty cache."""

    def __init__(self, kind, server, plain):
        self.kind, self.server, self.plain = kind, server, plain

    def check(self, prompt, answer, max_tokens):
        complete(self.plain, self.kind, "!", 1)
        alone = complete(self.plain, self.kind, prompt, max_tokens)
        assert cached(alone) == 0
        wanted = alone["choices"][0]["logprobs"]
        for choice in answer["choices"]:
            got = choice["logprobs"]
            assert len(got["tokens"]) == max_tokens
            for i in range(max_tokens):
                difference = got["token_logprobs"][i] - wanted["token_logprobs"][i]
                assert abs(difference) < TOLERANCE, f"token {i}"
                if got["tokens"][i] != wanted["tokens"][i]:
                    break  # a tie: from here on the two have different contexts

    def ask(self, prompt, max_tokens=12, **fields):
        answer = complete(self.server, self.kind, prompt, max_tokens, **fields)
        self.check(prompt, answer, max_tokens)
        return answer

    def ask_together(self, prompts, lengths):
        with ThreadPoolExecutor(len(prompts)) as pool:
            answers = list(
                pool.map(lambda *args: complete(self.server, self.kind, *args), prompts, lengths)
            )
        for prompt, answer, length in zip(prompts, answers, lengths, strict=True):
            self.check(prompt, answer, length)
        return answers


@pytest.fixture(scope="module")
def servers(module_roomd, make_model):
    models = [make_model(kind, kind=kind) for kind in KINDS]
    batches = EXACT | {"batch_size": 128, "ubatch_size": 64, "log_level": "debug"}
    return {
        "plain": module_roomd(*models, parallel=1, **EXACT),
        "unified": module_roomd(*models, kv_layout="unified", **batches),
        "split": module_roomd(*models, kv_layout="split", **batches),
    }


@pytest.fixture(params=[f"{kind}-{layout}" for kind in KINDS for layout in ("unified", "split")])
def pair(request, servers):
    kind, layout = request.param.split("-")
    yield Pair(kind, servers[layout], servers["plain"])
    servers[layout].post(f"/models/{kind}/unload").expect()


def test_a_conversation_is_prefilled_once_despite_other_requests(pair):
    prompt = text(1, 200)
    prompt += pair.ask(prompt)["choices"][0]["text"]
    for seed in range(10, 16):
        complete(pair.server, pair.kind, text(seed, 20))
    assert cached(pair.ask(prompt + text(2, 50))) == len(prompt) - 1

    # Like a template that drops the reasoning, this rewrites the last answer and its opening.
    rewritten = (prompt + text(2, 50))[:-4] + text(3, 60)
    assert cached(pair.ask(rewritten)) >= len(prompt) + 50 - 8
    assert cached(pair.ask(rewritten)) >= len(rewritten) - 8


def test_one_system_prompt_is_prefilled_once(pair):
    system = text(4, 200)
    prompts = [system + letter + text(letter, 50) for letter in "ABCD"]
    # As one request they arrive together, whatever the machine's load.
    answer = complete(pair.server, pair.kind, prompts)
    assert cached(answer) > 3 * (len(system) - 32)  # fewer than 32 are not waited for
    for prompt, choice in zip(prompts, answer["choices"], strict=True):
        pair.check(prompt, {"choices": [choice]}, 12)
    assert cached(pair.ask(system + "E" + text(5, 50))) == len(system)


def test_choices_share_their_prompt(pair):
    answer = pair.ask(text(6, 300), n=6)
    assert answer["timings"]["prompt_n"] <= 300 + 5 * 8


def test_requests_that_overflow_the_pool_all_finish(pair):
    prompts = [text(7, 50 * (i % 3)) + text(20 + i, 100) for i in range(12)]
    pair.ask_together(prompts, [10 + 20 * (i % 3) for i in range(12)])


@pytest.mark.parametrize("kind", ["dense", "swa", "hybrid"])
def test_a_paused_sequence_resumes_where_it_was(servers, kind):
    pair = Pair(kind, servers["unified"], servers["plain"])
    pauses = pair.server.log.count("the KV pool is full")
    pair.ask(text(8, 100), max_tokens=130, n=4)
    wait_until(lambda: pair.server.log.count("the KV pool is full") > pauses, "a pause")


def branches(chance, known, most):
    """Prompts that continue, rewrite the end of, or part early from recent ones."""
    prompts = []
    for _ in range(chance.randint(1, most)):
        stem = chance.choice(known[-8:])
        kept = chance.choice([len(stem), len(stem) - 3, chance.randint(0, len(stem))])
        prompts.append(stem[:kept][:300] + text(chance.random(), chance.randint(1, 120)))
    return prompts


def test_a_scattered_window_survives_long_prefills(servers):
    pair = Pair("swa", servers["unified"], servers["plain"])
    pair.server.post("/models/swa/unload").expect()
    chance, known = random.Random(0), [text(0, 200)]
    for _ in range(12):
        prompts = branches(chance, known, 5)
        answer = complete(pair.server, "swa", prompts, 2)
        for prompt, choice in zip(prompts, answer["choices"], strict=True):
            pair.check(prompt, {"choices": [choice]}, 2)
            known.append(prompt + choice["text"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_branching_conversations(pair, seed):
    chance, known = random.Random(seed), [text(seed, 200)]
    for _ in range(15):
        prompts = branches(chance, known, 7)
        answers = pair.ask_together(prompts, [chance.choice([1, 9, 40, 90]) for _ in prompts])
        known += [p + a["choices"][0]["text"] for p, a in zip(prompts, answers, strict=True)]
