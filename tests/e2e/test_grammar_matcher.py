"""roomd's grammar matcher against libllama's: check_reply aborts wherever the two differ."""

import itertools
import json
import random
import re

import pytest

from harness.answers import CHAT, COMPLETIONS, chat, completion
from reply_checker import checker_fixture  # noqa: F401

# Each in GBNF and as a regular expression.
ATOMS = [
    ('"a"', "a"),
    ('"ab"', "(?:ab)"),
    (r'"\x62\u00e9\""', '(?:bé")'),
    ('"😀"', "😀"),
    ("[a-c]", "[a-c]"),
    (r"[\]b-]", r"[\]b-]"),
    ("[一-龥a]", "[一-龥a]"),
    (r"[^\x00-`d-\U0010FFF0]", "[^\x00-`d-\U0010fff0]"),
]
TURNS = ["*", "+", "?", "{2}", "{0,3}", "{2,}", "{1,2}"]


def expression(chance, depth):
    """One that never matches the empty text, which libllama cannot repeat."""
    roll = chance.random() if depth else 0
    if roll < 0.2:
        return chance.choice(ATOMS)
    (a, a_regex), (b, b_regex) = expression(chance, depth - 1), expression(chance, depth - 1)
    if roll < 0.5:
        return f"({a} | # or\n {b})", f"(?:{a_regex}|{b_regex})"
    turns = chance.choice(["", "", "{2}"]), chance.choice(TURNS)
    return f"({a} {b}{''.join(turns)})", f"(?:{a_regex}(?:{b_regex}{turns[0]}){turns[1]})"


@pytest.mark.parametrize("seed", range(4))
def test_random_grammars_read_alike(checker, seed):
    chance = random.Random(seed)
    for _ in range(15):
        text, regex = expression(chance, 3)
        grammar = f"root ::= item\r\n\r\nitem ::=\n  {text} # done"
        for answer in checker.judge(grammar=grammar, walks=4):
            assert re.fullmatch(regex, answer.text), grammar


def test_recursive_rules_read_alike(checker):
    grammar = """
        root ::= sum
        sum ::= term ([-+] sum)?
        term ::= "wrong"
        term ::= "(" gap sum gap ")" | [0-9]+ | "'" . "'"
        gap ::= | " "
    """
    right, wrong = ["1", "(( 1+22)-'é')", "(" * 300 + "1" + ")" * 300], ["(1", "1)", "wrong", ""]
    answers = checker.judge(*right, *wrong, grammar=grammar, walks=20)
    assert [answer.accepted for answer in answers[:7]] == [True] * 3 + [False] * 4


def test_thousands_of_first_characters_can_be_open_at_once(roomd, tiny_model):
    """The matcher's work for one token is limited, so an answer shows that it was quick."""
    chance = random.Random(1)
    letters = [chr(0x4E00 + i) for i in range(20_000)]
    words = [first + "".join(chance.choices(letters, k=2)) for first in letters[::2]]
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"enum": words}}}
    body = chat(response_format=form, max_tokens=40, n=4, temperature=2, top_k=0, seed=1)
    choices = roomd(tiny_model).post(CHAT, body).expect()["choices"]
    said = {json.loads(choice["message"]["content"]) for choice in choices}
    assert len(said) > 1 and said <= set(words)


def test_alternatives_that_begin_alike_read_alike(checker):
    chance = random.Random(1)
    ends = [("", ""), ('"b"+', "b+"), ("[ab]", "[ab]"), ('"a"?', "a?"), ('("é" | "éa")', "éa?")]
    texts = ["".join(word) for size in range(5) for word in itertools.product("abé", repeat=size)]
    for _ in range(10):
        drawn = [(chance.choice(texts[:40]), chance.choice(ends)) for _ in range(12)]
        grammar = "root ::= " + " | ".join(f'"{word}" {end[0]}' for word, end in drawn)
        regex = "|".join(word + end[1] for word, end in drawn)
        for answer in checker.judge(*texts, grammar=grammar):
            assert answer.accepted == bool(re.fullmatch(regex, answer.text)), grammar


def test_a_long_list_with_a_common_beginning_works_with_long_tokens(real_server, real_model):
    words = [f"international organizations {number}" for number in range(10_000)]
    grammar = "root ::= " + " | ".join(map(json.dumps, words))
    body = completion(model=real_model.stem, grammar=grammar, max_tokens=40, seed=1)
    assert real_server.post(COMPLETIONS, body).expect()["choices"][0]["text"] in words
