"""Prompts of any length that are the same on every run."""

import random

from .daemon import Daemon

SUBJECTS = ("The farmer", "A sailor", "The baker", "An old teacher", "The painter", "A young girl")
ACTIONS = ("walked to", "looked at", "wrote about", "dreamed of", "waited near", "returned from")
PLACES = ("the river", "the market", "a quiet hill", "the harbour", "a small garden", "the bridge")
TIMES = ("at dawn", "in the rain", "after lunch", "on Sunday", "before winter", "late at night")
SAMPLE_SENTENCES = 200


def sentences(count: int, seed: int) -> list[str]:
    choose = random.Random(seed).choice
    return [
        f"{choose(SUBJECTS)} {choose(ACTIONS)} {choose(PLACES)} {choose(TIMES)}."
        for _ in range(count)
    ]


def filler(daemon: Daemon, tokens: int, seed: int) -> list[str]:
    """Sentences that come to about this many of the model's tokens."""
    sample_tokens = daemon.count_tokens(" ".join(sentences(SAMPLE_SENTENCES, seed)))
    return sentences(max(1, tokens * SAMPLE_SENTENCES // sample_tokens), seed)
