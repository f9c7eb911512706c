"""The fields `grammar` and `json_schema`."""

import json
import re

import jsonschema
import pytest

from harness.answers import CHAT, COMPLETIONS, chat, completion, engine_pid, error_of
from harness.tool_use import CITY, TEMPLATE

ROUTES = {
    COMPLETIONS: (completion(max_tokens=300), lambda body: body["choices"][0]["text"]),
    CHAT: (chat(max_tokens=300), lambda body: body["choices"][0]["message"]["content"]),
    "/v1/messages": (chat(max_tokens=300), lambda body: body["content"][0]["text"]),
    "/v1/responses": (
        {"model": "tiny", "input": "Hi"},
        lambda body: body["output"][0]["content"][0]["text"],
    ),
}


def text_of(server, path=COMPLETIONS, **fields):
    body, read = ROUTES[path]
    return read(server.post(path, body | {"seed": 1} | fields).expect())


def refusal(server, body, path=COMPLETIONS):
    error = error_of(server.post(path, body), 400, "invalid_request")
    assert error["param"] == "grammar"
    return error["message"]


@pytest.mark.parametrize("path", ROUTES)
def test_every_route_takes_both(tiny_server, path):
    grammar = '\ufeff# A price\r\nroot ::= a_digit{3} " €"\r\n  | "é"\r\na_digit ::= [0-9]\r\n'
    assert re.fullmatch("[0-9]{3} €|é", text_of(tiny_server, path, grammar=grammar))
    jsonschema.validate(json.loads(text_of(tiny_server, path, json_schema=CITY)), CITY)


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("<[65]> <|im_start|> [b]", "A<|im_start|>b"),
        ('!<[65]> "!"', "B!"),
        ('<[65]> "x" | "A" "B"', "AB"),
        ('"A" "x" | <[65]> "B"', "AB"),
        ("<[67,66]> !<[1,60-65]> <[64-66]>", "BBA"),
        ('("" | "B"){3}* "x"{0} "A"', "A"),
    ],
)
def test_tokens_and_empty_turns(tiny_server, body, text):
    likely = {"logit_bias": {"65": 100, "66": 50}}
    assert text_of(tiny_server, grammar=f"root ::= {body}", **likely) == text


def test_it_binds_after_reasoning_that_the_prompt_opens(roomd, tiny_model, template_file):
    server = roomd(tiny_model, chat_template=template_file(TEMPLATE + "<think>"))

    def message(grammar, **fields):
        body = chat(max_tokens=50, grammar=grammar, logit_bias={"65": 100}, **fields)
        said = server.post(CHAT, body).expect()["choices"][0]["message"]
        return said["reasoning_content"], said["content"]

    assert message('root ::= "yes"', thinking_budget_tokens=3) == ("AAA", "yes")
    assert message('root ::= "hm</think>no"') == ("hm", "no")


BAD = {
    'root ::= "a"\nb ::= ("a"': "line 2 of the grammar: `)` is missing",
    'root ::= "a': 'a text is never closed, at `"a`',
    "root ::= [a-": "a character is missing",
    "root ::= [z-a]": "a range runs backwards",
    r'root ::= "\q"': "the escape is unknown",
    'root = "a"': "`::=` is missing",
    'root ::= * "a"': "cannot go on in this way",
    'root ::= "a"{5,2}': "limits run backwards",
    "root ::= <[7-5]>": "a range runs backwards",
    'start ::= "a"': "no rule named 'root'",
    "\nroot ::= nothing": "line 2 of the grammar: the rule 'nothing' is not defined",
    'root ::= root "a" | "b"': "'root' is left-recursive",
    'root ::= a\na ::= gap (b | "x")\nb ::= a "y"\ngap ::= none\nnone ::= " "*': "left-recursive",
    'root ::= "a"{99999999999999999999}': "too large",
    "root ::= " + '"a"{0,2000} ' * 1000: "too large",
    "root ::= " + "(" * 100_000: "nested too deeply",
    'root ::= "' + "a" * 2**20 + '"': "passes the limit of 1.0 MiB",
    "root ::= r0\n" + "".join(f"r{i} ::= r{(i + 1) % 50_000}\n" for i in range(50_000)): "left-rec",
}


def test_a_bad_one_is_refused_with_its_cause_and_loads_nothing(roomd, tiny_model):
    server = roomd(tiny_model)
    for grammar, cause in BAD.items():
        assert cause in refusal(server, completion(grammar=grammar))
    assert not server.children()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"json_schema": CITY}, "'json_schema'"),
        ({"response_format": {"type": "json_object"}}, "another format"),
        ({"tools": [{"function": {"name": "f"}}]}, "tools"),
        ({"grammar": "root ::= <none>"}, "the model has no such token"),
        ({"grammar": "root ::= <[99999]>"}, "no token is allowed"),
    ],
)
def test_what_cannot_be_met_is_refused(tiny_server, fields, cause):
    assert cause in refusal(tiny_server, chat(grammar='root ::= "a"') | fields, CHAT)


@pytest.mark.parametrize("path", [COMPLETIONS, CHAT])
def test_a_bad_schema_is_refused(tiny_server, path):
    answer = tiny_server.post(path, ROUTES[path][0] | {"json_schema": {"$ref": "#/nowhere"}})
    assert "points to nothing" in error_of(answer, 400, "invalid_request")["message"]


def doubling(body, last):
    rules = [f"r{i} ::= {body.replace('@', f'r{i + 1}')}" for i in range(60)]
    return "\n".join(["root ::= r0", *rules, f"r60 ::= {last}"])


AMBIGUOUS = {
    "as it goes": 'root ::= "a" root "b" | "a" root "c"',
    "at the start": doubling('@ "a" | @ "b"', '"c"'),
    "without any text": doubling("@ @", '""'),
    "a little at every token": "root ::= (" + "|".join(["[a]"] * 28_000) + ')* "\\x00"',
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_one_fails_alone(tiny_server, name):
    pid = engine_pid(tiny_server)
    body = completion(grammar=AMBIGUOUS[name], max_tokens=500)
    assert "too ambiguous" in refusal(tiny_server, body)
    assert text_of(tiny_server, grammar='root ::= "fine"') == "fine"
    assert engine_pid(tiny_server) == pid


def test_large_ones_that_other_programs_write_work(tiny_server):
    words = [f"word{number:05}" for number in range(10_000)]
    listed = "root ::= " + " | ".join(map(json.dumps, words))
    assert text_of(tiny_server, grammar=listed) in words
    chain = "".join(f'r{i} ::= r{i + 1} "a"\n' for i in range(20_000))
    deep = f'root ::= r0\n{chain}r20000 ::= "b"'
    assert re.fullmatch("ba+", text_of(tiny_server, grammar=deep, max_tokens=3))
    assert re.fullmatch("a+", text_of(tiny_server, grammar='root ::= "a"{1,500000}', max_tokens=3))


@pytest.mark.parametrize("body", ['"a"{1,9007199254740991}', '"a"{1,65535}' * 20], ids=len)
def test_a_limit_too_large_to_count_is_none(tiny_server, body):
    assert re.fullmatch("a+", text_of(tiny_server, grammar=f"root ::= {body}", max_tokens=3))
