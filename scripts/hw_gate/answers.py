"""The phases that judge what the model says."""

import math
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor

from . import prompts
from .daemon import MODEL, Daemon, Failed, Json, require
from .gate import Gate

# Each ends in a word that cannot be guessed, and that even a small model can copy.
NEEDLES = {
    "Professor Quillfeather keeps eleven frozen": "tomatoes",
    "Captain Zorblatt painted his submarine with": "honey",
    "Duchess Wexmoor traded her emerald for a": "ladder",
    "Inspector Mulgrave sneezes whenever he sees a": "piano",
    "Admiral Pembrook named his iguana after a": "sandwich",
}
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


def recall(daemon: Daemon, haystack: str) -> tuple[int, int]:
    """How many needles it finds, and the prompt's tokens."""
    found = tokens = 0
    for lead, word in NEEDLES.items():
        answer = daemon.complete(f"{haystack} {lead}", 4)
        found += answer["choices"][0]["text"].strip().startswith(word)
        tokens = answer["usage"]["prompt_tokens"]
    return found, tokens


def needle(gate: Gate) -> str:
    lines = prompts.filler(gate.subject, gate.sizes.needle_tokens, seed=1)
    for index, (lead, word) in enumerate(NEEDLES.items()):
        depth = (index + 0.5) / len(NEEDLES)
        lines[int(depth * len(lines))] = f"{lead} {word}."
    found, tokens = recall(gate.subject, " ".join(lines))
    with gate.reference() as cpu:
        on_cpu, _ = recall(cpu, " ".join(lines))
    summary = f"found {found} of {len(NEEDLES)} in {tokens} tokens, and the CPU {on_cpu}"
    require(found >= on_cpu, summary)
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
