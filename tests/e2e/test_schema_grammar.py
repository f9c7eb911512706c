"""Grammars of JSON schemas: libllama walks them at random, and jsonschema judges the result."""

import datetime
import ipaddress
import json
import random
import uuid
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, HttpUrl

from reply_checker import checker_fixture, strict_json  # noqa: F401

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


class Stamps(BaseModel):
    day: datetime.date
    moment: datetime.datetime
    hour: datetime.time
    span: datetime.timedelta
    key: uuid.UUID
    v4: ipaddress.IPv4Address
    v6: ipaddress.IPv6Address
    site: HttpUrl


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
    (record(a={"anyOf": [{"not": {}}, {"type": "boolean"}]}), [{"a": False}]),
]


@pytest.mark.parametrize(("schema", "values"), SCHEMAS)
def test_answers_validate_and_usual_values_are_allowed(checker, schema, values):
    given = [json.dumps(value, indent=indent) for value in values for indent in (None, 2)]
    if "enum" in schema or "pattern" in schema:  # these have one spelling
        given = [json.dumps(value, ensure_ascii=False) for value in values]
    answers = checker.judge(*given, walks=12, **ask(schema))
    assert [answer.text for answer in answers[: len(given)] if not answer.accepted] == []
    assert len(answers) > len(given)
    validator = jsonschema.Draft202012Validator(schema)
    for answer in answers:
        validator.validate(strict_json(answer.content))


def test_formats_are_what_pydantic_reads(checker):
    schema = Stamps.model_json_schema()
    answers = checker.judge(walks=15, **ask(schema))
    assert answers
    for answer in answers:
        Stamps.model_validate_json(answer.content)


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
        validator = jsonschema.Draft202012Validator(schema)
        for answer in checker.judge(*(str(value + 0) for value in near), walks=4, **ask(schema)):
            valid = validator.is_valid(json.loads(answer.text))
            assert valid == (answer.accepted is not False), (schema, answer.text)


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
        ("not", {"not": INTEGER}),
        ("uniqueItems", {"type": "array", "uniqueItems": True}),
        ("oneOf", {"oneOf": [INTEGER, {"type": "number"}]}),
        ("multipleOf", {"type": "number", "multipleOf": 0.3}),
        ("pattern", text(pattern=r"(a)\1")),
        ("pattern", text(pattern="a.{40}$")),
        ("format", text(format="postcode")),
        ("type", {"type": "str"}),
        ("minLength", text(minLength="3")),
    ],
)
def test_strict_names_what_it_cannot_enforce(checker, keyword, schema):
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
