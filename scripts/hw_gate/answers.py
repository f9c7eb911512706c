"""The phases that judge what the model says."""

import math
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor

from . import prompts
from .daemon import MODEL, Daemon, Failed, Json, require
from .gate import Gate

NEEDLES = {"red": "4817", "green": "9253", "blue": "6049", "black": "3571", "white": "7362"}
CLIENT_WORDS = ("walnut", "harbour", "violin", "glacier")

# Rounding alone stays several times under these, and a broken kernel goes far past them.
KL_LIMIT = 0.05
SHIFT_LIMIT = 0.25
ALTERNATIVES = 20
DECODED_TOKENS = 32
PASSAGE = """\
A lighthouse keeper had three duties: to keep the lamp burning, to wind the clockwork that turned \
the lens, and to write down the weather every four hours. In 1872 the station used 310 gallons of \
oil, and the keeper was paid 600 dollars.

def mean(values):
    if not values:
        raise ValueError("no values")
    return sum(values) / len(values)

Water boils at a lower temperature on a mountain than at the sea, because the air above it presses \
down less. For the same reason, a pressure cooker makes beans soft in a third of the usual time. \
The most important thing to remember when cooking at a great height is"""


def known_answer(gate: Gate) -> str:
    question = "What is the capital of France?"
    body = {"model": MODEL, "messages": [{"role": "user", "content": question}], "temperature": 0}
    answer = gate.subject.call(
        "/v1/chat/completions", body | {"max_tokens": 256, "reasoning_effort": "none", "stop": "."}
    )
    message = answer["choices"][0]["message"]
    text = (message.get("reasoning_content") or "") + (message["content"] or "")
    require("Paris" in text, f"{question!r} got {text[:120]!r}")
    return f"{question!r} got {text[-120:]!r}"


def needle_lead(colour: str) -> str:
    return f"The secret code of the {colour} door is"


def recall(daemon: Daemon, haystack: str) -> tuple[int, int]:
    """How many of the needles it finds, and the prompt's tokens."""
    found = tokens = 0
    for colour, code in NEEDLES.items():
        answer = daemon.complete(f"{haystack}\n\n{needle_lead(colour)}", 8)
        found += code in answer["choices"][0]["text"]
        tokens = answer["usage"]["prompt_tokens"]
    return found, tokens


def needle(gate: Gate) -> str:
    lines = prompts.filler(gate.subject, gate.sizes.needle_tokens, seed=1)
    for index, (colour, code) in enumerate(NEEDLES.items()):
        depth = (index + 0.5) / len(NEEDLES)
        lines[int(depth * len(lines))] = f"{needle_lead(colour)} {code}."
    found, tokens = recall(gate.subject, " ".join(lines))
    with gate.reference() as cpu:
        expected, _ = recall(cpu, " ".join(lines))
    summary = f"found {found} of {len(NEEDLES)} in {tokens} tokens, and the CPU {expected}"
    require(found >= expected, summary)
    require(found, f"{summary}, which shows nothing: name a better model with --model")
    return summary


def kl_divergence(expected: dict[str, float], got: dict[str, float]) -> float:
    """From two lists of the likeliest tokens. One that `got` lacks counts as its least likely."""
    floor = min(got.values())
    pairs = [
        (math.exp(value), math.exp(got.get(token, floor))) for token, value in expected.items()
    ]
    rest = [max(1 - sum(side), 1e-6) for side in zip(*pairs, strict=True)]
    return sum(p * math.log(p / max(q, 1e-300)) for p, q in [*pairs, rest] if p > 0)


def compare_logprobs(name: str, got: Json, expected: Json, start: int, end: int) -> str:
    """Over the positions from `start` to `end`, as far as both have the same tokens."""
    shifts, divergences = [], []
    for at in range(start, min(end, len(expected["tokens"]))):
        if got["tokens"][at] != expected["tokens"][at]:
            break
        numbers = [got["token_logprobs"][at], *(got["top_logprobs"][at] or {"": None}).values()]
        require(None not in numbers, f"{name}: the logprobs at token {at} are not numbers")
        shifts.append(abs(got["token_logprobs"][at] - expected["token_logprobs"][at]))
        divergences.append(kl_divergence(expected["top_logprobs"][at], got["top_logprobs"][at]))
    require(shifts, f"{name}: the CPU reads the same text as other tokens")
    shift, divergence = statistics.fmean(shifts), statistics.fmean(divergences)
    summary = (
        f"{name}, {len(shifts)} tokens: mean KL {divergence:.4f} (limit {KL_LIMIT}), "
        f"mean shift {shift:.3f} (limit {SHIFT_LIMIT})"
    )
    require(divergence <= KL_LIMIT and shift <= SHIFT_LIMIT, summary)
    return summary


def divergence(gate: Gate) -> str:
    """Prefill and decode have different kernels, so the CPU scores a prompt and its answer."""
    answer = gate.subject.complete(
        PASSAGE, DECODED_TOKENS, echo=True, logprobs=ALTERNATIVES, ignore_eos=True
    )
    choice = answer["choices"][0]
    with gate.reference() as cpu:
        scored = cpu.complete(choice["text"], 0, echo=True, logprobs=ALTERNATIVES)
    got, expected = choice["logprobs"], scored["choices"][0]["logprobs"]
    end = len(got["tokens"])
    prompt_end = end - answer["usage"]["completion_tokens"]
    prefill = compare_logprobs("prefill", got, expected, 1, prompt_end)
    return prefill + "\n" + compare_logprobs("decode", got, expected, prompt_end, end)


def four_clients(gate: Gate) -> str:
    """Each sends a different word many times over, which any model carries on."""
    daemon = gate.subject
    daemon.load()
    together = threading.Barrier(len(CLIENT_WORDS))

    def ask(word: str, repeats: int) -> str:
        together.wait()
        return daemon.text(f"{word}, " * repeats + f"{word},", 32)

    rounds = gate.sizes.client_rounds
    for turn in range(rounds):
        words = CLIENT_WORDS[turn:] + CLIENT_WORDS[:turn]
        repeats = [12 + 5 * index + 20 * turn for index in range(len(words))]
        with ThreadPoolExecutor(len(words)) as pool:
            texts = list(pool.map(ask, words, repeats))
        for word, text in zip(words, texts, strict=True):
            if {each for each in words if each in text} != {word}:
                raise Failed(f"the client that repeated {word!r} got {text[:80]!r}")
    return f"each got its own answer, {rounds * len(CLIENT_WORDS)} answers in all"
