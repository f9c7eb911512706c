"""Grammars of JSON schemas: they are walked at random, and jsonschema judges the result."""

import json
import random
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from harness.tool_use import TEMPLATE
from reply_checker import checker_fixture, strict_json, tool  # noqa: F401

INTEGER = {"type": "integer"}
SELF = {"$ref": "#"}
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
    r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)


def text(**keywords):
    return {"type": "string"} | keywords


def record(required=None, **properties):
    names = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": names}


def ask(schema, strict=True):
    return {"form": "json_schema", "schema": schema, "strict": strict}


class Cat(BaseModel):
    lives: int = Field(gt=0, le=9)
    kind: Literal["cat"]


class Dog(BaseModel):
    weight: float = Field(gt=0, lt=99.5)
    kind: Literal["dog"]


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    place: tuple[int, bool]
    tally: dict[str, int] = {}
    annex: "Home | None" = None


# (schema, values that must be allowed)
SCHEMAS = [
    ({}, [None, -1.5e-07, "é\n😀", [[], {}], {"a": {"b": [True]}}]),
    (Home.model_json_schema(), [{"pet": {"kind": "cat", "lives": 9}, "place": [1, True]}]),
    ({"type": ["integer", "null"], "enum": [1, "x", None, 2.5]}, [1, None]),
    ({"enum": [{"a": [1, 'q"\\\x01']}, 1e21, 0.1, 1500]}, [{"a": [1, 'q"\\\x01']}, 0.1, 1500]),
    (text(enum=["ab", "abc", "b"], pattern="^a", maxLength=2), ["ab"]),
    (text(minLength=2, maxLength=4), ["ab", "😀😀😀😀"]),
    (text(minLength=300, maxLength=100_000), ["x" * 300, "x" * 1111]),
    (text(pattern=r"^(ab|a)*(b?c){2,3}\d[^\w\s]$", maxLength=9), ["abacc1!"]),
    (text(pattern=r'["\\\n]'), ['..x"y..', "x\ny"]),
    (text(pattern=r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"), ["-1.50"]),
    (text(pattern=ZOD_EMAIL, format="email"), ["a.b@example.org"]),
    (text(pattern="^(a*)*$|^(?:é|)+b$"), ["", "a" * 200, "ééb"]),
    ({"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 3}, [[1, 2], [1, 2, 3]]),
    ({"type": "array", "prefixItems": [INTEGER, text()], "items": {"const": 0}}, [[], [1, "", 0]]),
    (record(["b"], a=INTEGER, b=INTEGER, c=INTEGER), [{"b": 1}, {"a": 1, "b": 2, "c": 3}]),
    (record([], a=INTEGER, ab=False) | {"additionalProperties": text()}, [{"a": 1, "abc": ""}]),
    (
        record([], a=SELF, b=INTEGER, c=INTEGER) | {"minProperties": 1, "maxProperties": 2},
        [{"c": 1}, {"a": {"b": 1}, "c": 2}],
    ),
    (
        {"type": "object", "propertyNames": {"pattern": "^[ab]$"}, "additionalProperties": INTEGER},
        [{"a": 1, "b": 2}],
    ),
    (
        {"oneOf": [{"oneOf": [record(t={"const": 1}), record(t={"const": 2})]}, record(t=text())]},
        [{"t": 2}, {"t": "2"}],
    ),
    ({"allOf": [record(a={"minimum": 3}), record(a=INTEGER | {"maximum": 4})]}, [{"a": 4}]),
    (record([], a=INTEGER, b=INTEGER) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, []),
    (
        {"$ref": "#/definitions/a~1b%20", "definitions": {"a/b ": INTEGER | {"multipleOf": 1}}},
        [2**53],
    ),
    (INTEGER | {"minimum": -7, "maximum": 22, "multipleOf": 5}, [-5, 0, 20]),
    ({"multipleOf": 0.25, "type": "number", "minimum": -1, "maximum": 2}, [-0.75, 1, 1.0, 2]),
    (text(format="jinja2"), ["{{ x }}"]),
    (text(format="uri", minLength=1, maxLength=30), ["http://10.0.0.1:11434/api"]),
    (text(pattern="^[é/<😀]+$"), ["é/<😀"]),
    (
        {"type": "array", "items": {"enum": ["a", "b", 3]}, "uniqueItems": True, "minItems": 1},
        [["b"], [3, "b", "a"]],
    ),
    (
        record([], xy=INTEGER)
        | {"patternProperties": {"^x": {"minimum": 5}, "^n": {"type": "null"}}}
        | {"additionalProperties": {"type": "boolean"}},
        [{"n1": None, "xy": 5, "x-": "any", "é\n": True}],
    ),
    (record([], a=INTEGER, b=INTEGER) | {"not": {"required": ["a"]}}, [{"b": 1}]),
    ({"enum": [1, 2, "a"], "not": {"const": 2}}, [1, "a"]),
    (record(a={"$ref": "#n"}) | {"$defs": {"x": {"$anchor": "n", "const": 1}}}, [{"a": 1}]),
    (record(a={"anyOf": [{"not": {}}, {"type": "boolean"}]}), [{"a": False}]),
]


@pytest.mark.parametrize(("schema", "values"), SCHEMAS)
def test_answers_validate_and_usual_values_are_allowed(checker, schema, values):
    styles = [{}, {"indent": 2, "ensure_ascii": False}, {"separators": (" , ", " : ")}]
    given = [json.dumps(value, **style) for value in values for style in styles]
    given += [json.dumps(value, indent="\t").replace("\n", "\r\n") for value in values]
    given += [json.dumps(value).replace("/", "\\/").replace("<", "\\u003C") for value in values]
    answers = checker.judge(*given, walks=12, **ask(schema))
    assert [answer.text for answer in answers[: len(given)] if not answer.accepted] == []
    assert len(answers) > len(given)
    validator = jsonschema.Draft202012Validator(schema)
    for answer in answers:
        validator.validate(strict_json(answer.content))


@pytest.mark.parametrize("kind", ["integer", "number"])
def test_bounds_are_exact(checker, kind):
    chance = random.Random(kind)
    for _ in range(40):
        scale = 10 ** chance.randrange(1, 8)
        low = round(chance.uniform(-scale, scale), chance.randrange(3))
        high = round(low + 3 + chance.uniform(0, scale), chance.randrange(3))
        schema = {"type": kind}
        schema[chance.choice(["minimum", "exclusiveMinimum", "title"])] = low
        schema[chance.choice(["maximum", "exclusiveMaximum", "default"])] = high
        near = [int(bound) + step for bound in (low, high, 0) for step in (-1, 0, 1)]
        near += [round(v + d, 2) for v in (low, high) for d in (-0.01, 0, 0.01) if kind == "number"]
        texts = [str(value + 0) for value in near]
        if kind == "number":
            texts += [f"{value:.12e}" for value in near if value]
            texts += [repr(sign * 10.0**power) for sign in (1, -1) for power in (-300, -7, 22)]
        validator = jsonschema.Draft202012Validator(schema)
        for answer in checker.judge(*texts, walks=4, **ask(schema)):
            valid = validator.is_valid(json.loads(answer.text))
            assert valid == (answer.accepted is not False), (schema, answer.text)


@pytest.mark.parametrize("bounds", [{}, {"minimum": 0}, {"exclusiveMinimum": 0, "maximum": 1e99}])
def test_long_numbers_keep_every_digit(checker, bounds):
    whole = ["1234567890123456789", str(2**256)]
    rest = ["3." + "1415926535" * 5, "0.00000000000000000001", "1.0", "6.02E+23", "5e-324"]
    for kind, texts in ("integer", whole), ("number", whole + rest):
        answers = checker.judge(*texts, **ask({"type": kind} | bounds))
        assert [answer.text for answer in answers if not answer.accepted] == []


def accepts_call(checker, schema, values):
    tools = [tool("f", parameters=schema, strict=True)]
    calls = [json.dumps({"name": "f", "arguments": value}) for value in values]
    texts = [f"<tool_call>\n{call}\n</tool_call>" for call in calls]
    answers = checker.judge(*texts, template=TEMPLATE, tools=tools, choice="required")
    return [answer.accepted for answer in answers]


@pytest.mark.parametrize("count", [2, 8, 30])
@pytest.mark.parametrize("others", [False, True])
def test_no_order_of_members_loses_one(checker, count, others):
    chance = random.Random(count)
    names = [f"p-{n}" for n in range(count)]
    schema = record(names[:2], **dict.fromkeys(names, INTEGER)) | {"additionalProperties": others}
    spare = names[2:] + ["p-", "p-00"] * others
    picks = [names[:2] + chance.sample(spare, chance.randint(0, len(spare))) for _ in range(12)]
    values = [dict.fromkeys(chance.sample(pick, len(pick)), 1) for pick in picks]
    assert all(accepts_call(checker, schema, values))
    assert not any(accepts_call(checker, schema, [{"p-0": 1}, {"p-1": 1, "p-0": "x"}]))


def test_a_json_answer_keeps_the_order_of_its_required_members(checker):
    schema = record(["why", "answer"], note=INTEGER, why=INTEGER, answer=INTEGER)
    orders = [["why", "answer", "note"], ["why", "note", "answer"], ["answer", "why"]]
    answers = checker.judge(*(json.dumps(dict.fromkeys(keys, 1)) for keys in orders), **ask(schema))
    assert [answer.accepted for answer in answers] == [True, True, False]


def test_128_strict_tools_with_urls_fit(checker):
    def function(n):
        fields = {f"f{n}_{k}": INTEGER | {"minimum": k} for k in range(7)}
        schema = record(["url"], url=text(format="uri", maxLength=2083 - n), **fields)
        return tool(f"t{n}", parameters=schema, strict=True)

    request = {
        "template": TEMPLATE,
        "tools": [function(n) for n in range(128)],
        "choice": "required",
    }
    urls = ["https://example.org/" + "a" * 1500, "not a url"]
    calls = [json.dumps({"name": "t127", "arguments": {"url": url}}) for url in urls]
    answers = checker.judge(*(f"<tool_call>\n{call}\n</tool_call>" for call in calls), **request)
    assert [answer.accepted for answer in answers] == [True, False]


@pytest.mark.parametrize("form", ["enum", "oneOf"])
def test_a_long_list_opens_few_alternatives_at_once(checker, form):
    """The engine's time for a token grows with them, and every stream of the model waits for it."""
    chance = random.Random(1)
    words = ["".join(chance.choices("abcdefghijklmnop_é", k=12)) for _ in range(10_000)]
    schema = {form: words if form == "enum" else [{"const": word} for word in words]}
    texts = [json.dumps(word, ensure_ascii=False) for word in (*words[::999], "a", words[0] + "a")]
    reply = checker.ask(*texts, **ask(schema))
    assert [answer["accepted"] for answer in reply["answers"]] == [True] * 11 + [False] * 2
    assert max(rule.count(" | ") for rule in reply["grammar"].splitlines()) < 32


@pytest.mark.parametrize("endings", [["x"], ["", "市", "市区"]])
def test_first_characters_with_the_same_endings_are_one_alternative(checker, endings):
    firsts = [chr(0x4E00 + i) for i in range(10_000 // len(endings)) if i % 100 != 50]
    words = [first + end for first in [*firsts, *'"\\]^-'] for end in endings] + ["", "乲z"]
    right = [*words[::499], *words[-17:]]
    wrong = [chr(0x4E00 + 50) + endings[-1], "一z", "一xx", "x"]
    texts = [json.dumps(word, ensure_ascii=False) for word in right + wrong]
    reply = checker.ask(*texts, **ask({"enum": words}))
    assert [answer["accepted"] for answer in reply["answers"]] == [True] * len(right) + [False] * 4
    assert max(rule.count(" | ") for rule in reply["grammar"].splitlines()) < 32


def test_long_counts_are_exact(checker):
    lengths = [0, 299, 300, 555, 556, 811, 812, 1000, 1001]
    schema = text(minLength=300, maxLength=1000)
    answers = checker.judge(*(json.dumps("x" * length) for length in lengths), **ask(schema))
    assert [answer.accepted for answer in answers] == [300 <= n <= 1000 for n in lengths]


def test_json_mode_refuses_what_readers_refuse(checker):
    bad = ['{"a": "\n"}', r'{"a": "\ud83d"}', r'{"a": "\u0000"}', '{"a": 01}', "[]", "{" + " " * 99]
    assert not any(answer.accepted for answer in checker.judge(*bad, form="json_object"))


def test_a_repeated_key_is_left_out(checker):
    written = r'{"a": {"a": 1, "a": [{"b": ","}]}, "\u0061": {"c": 2}, "b": [{"a": 3}, {"a": 4}]}'
    content = checker.parse(written, form="json_object").content
    assert strict_json(content) == {"a": {"a": 1}, "b": [{"a": 3}, {"a": 4}]}


@pytest.mark.parametrize(
    ("keyword", "schema"),
    [
        ("pattern", text(pattern=r"(a)\1")),
        ("patternProperties", {"patternProperties": {"(": {}}}),
        ("multipleOf", {"type": "number", "multipleOf": 0}),
        ("type", {"type": "str"}),
        ("minLength", text(minLength="3")),
    ],
)
def test_strict_names_what_it_cannot_check(checker, keyword, schema):
    schema = record(field=schema)
    assert f"`{keyword}` at #/properties/field " in checker.ask(**ask(schema))["error"]
    answers = checker.judge(walks=3, **ask(schema, strict=False))
    assert {key for answer in answers for key in strict_json(answer.content)} == {"field"}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"$ref": "other.json"}, "points to nothing"),
        (INTEGER | {"minimum": 2, "maximum": 1}, "allows no value"),
        (record(**{f"p{n}": INTEGER for n in range(1001)}), "1,000 properties"),
        ({"allOf": [{"anyOf": [{"minimum": n} for n in range(20)]} for _ in range(10)]}, "complex"),
    ],
)
def test_an_unusable_schema_is_refused(checker, schema, words):
    assert words in checker.ask(**ask(schema, strict=False))["error"]


def test_hard_recursion_leaves_libllama_few_readings(checker):
    """Each level doubles the readings of a naive grammar, which would never finish."""
    schema = {"anyOf": [record(x=SELF, a=INTEGER), record(x=SELF, b=INTEGER), INTEGER, SELF]}
    assert checker.parse('{"x":' * 50 + "1" + ',"a":1}' * 50, **ask(schema)).accepted


def test_distinct_branches_nest_freely(checker):
    schema = {"anyOf": [record(a=SELF), record(b=SELF), INTEGER]}
    assert checker.parse('{"a":{"b":' * 25 + "1" + "}}" * 25, **ask(schema)).accepted
