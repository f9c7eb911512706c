"""The final check of strict answers, against jsonschema and Python's regular expressions."""

import json
import random
import re
import subprocess

import jsonschema
import pytest

from harness import BUILD
from reply_checker import checker_fixture  # noqa: F401

NAMES = ["a", "b", "ab"]
SCALARS = [None, True, False, 0, 1, 2, -3, 1.5, 6, "", "a", "ab", "é😀"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def complaints(cases):
    """For each schema and its texts, what the check says of each text."""
    lines = "".join(json.dumps({"schema": s, "texts": texts}) + "\n" for s, texts in cases)
    command = [BUILD / "tests/tools/check_schema"]
    done = subprocess.run(command, input=lines, capture_output=True, encoding="utf-8", check=True)
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]]


def random_value(chance, depth=2):
    kind = chance.randrange(4) if depth else 0
    if kind < 2:
        return chance.choice(SCALARS)
    names = chance.sample(NAMES, chance.randrange(4))
    members = {name: random_value(chance, depth - 1) for name in names}
    return members if kind == 2 else list(members.values())


def random_schema(chance, depth=2):
    def inner():
        return random_schema(chance, depth - 1) if chance.random() < 0.85 else chance.random() < 0.5

    def several():
        return [inner() for _ in range(chance.randint(1, 3))]

    def names():
        return chance.sample(NAMES, chance.randint(1, 2))

    counts = ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"]
    counts += ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    makers = dict.fromkeys([*counts, "minContains", "maxContains"], lambda: chance.randrange(3)) | {
        "type": lambda: chance.sample(TYPES, chance.randint(1, 4)),
        "enum": lambda: [random_value(chance, 1) for _ in range(6)],
        "multipleOf": lambda: chance.choice([0.5, 2, 3]),
        "pattern": lambda: chance.choice(["^a", "b$", "^.{2}$"]),
        "uniqueItems": lambda: True,
        "required": names,
        "dependentRequired": lambda: {chance.choice(NAMES): names()},
    }
    if depth:
        single = ["items", "contains", "additionalProperties", "propertyNames", "not", "if", "then"]
        single += ["else", "unevaluatedProperties", "unevaluatedItems"]
        makers |= dict.fromkeys(single, inner)
        makers |= dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], several)
        maps = ["properties", "patternProperties", "dependentSchemas"]
        makers |= dict.fromkeys(maps, lambda: {name: inner() for name in names()})
    return {keyword: makers[keyword]() for keyword in chance.sample(sorted(makers), 2 + 2 * depth)}


def test_it_agrees_with_jsonschema():
    chance = random.Random(0)
    cases = [
        (random_schema(chance), [json.dumps(random_value(chance)) for _ in range(20)])
        for _ in range(250)
    ]
    valid = 0
    for (schema, texts), said in zip(cases, complaints(cases), strict=True):
        validator = jsonschema.Draft202012Validator(schema)
        for text, complaint in zip(texts, said, strict=True):
            assert validator.is_valid(json.loads(text)) == (complaint is None), (schema, text)
            valid += complaint is None
    assert 500 < valid < 4500


def without_narrowing(schema):
    """The grammar offers only the members and the tuple's items that a schema lists, and writes
    a listed object in its own order."""
    narrowing = "properties|prefixItems|unevaluatedProperties|enum"
    return json.loads(re.sub(f'"({narrowing})"', r'"x-\1"', json.dumps(schema)))


def test_a_grammar_admits_what_is_valid(checker):
    chance = random.Random(1)
    admitted = 0
    for _ in range(150):
        schema = without_narrowing(random_schema(chance))
        validator = jsonschema.Draft202012Validator(schema)
        values = [random_value(chance) for _ in range(12)]
        texts = [json.dumps(value) for value in values if validator.is_valid(value)]
        if not texts:
            continue
        answers = checker.judge(*texts, form="json_schema", schema=schema, strict=True)
        assert [answer.text for answer in answers if not answer.accepted] == [], schema
        admitted += len(answers)
    assert admitted > 200


def test_conditions_in_patterns_agree_with_python():
    patterns = [r"\bab\B", r"a(?!.*--)[a-]*$", r"(?<!-)b$", r"(?<=a-)b", r"^(?=.*b)a|-$"]
    patterns += [r"(?=^.{2,4}$)(?!^a+$)^[ab]", r"^((?!ab).)*$", r"^(?!a(?=b)).", r"^[_-\d]+$|^$"]
    chance = random.Random(2)
    texts = ["".join(chance.choices("ab- ", k=chance.randrange(6))) for _ in range(150)]
    cases = [({"pattern": pattern}, list(map(json.dumps, texts))) for pattern in patterns]
    for pattern, said in zip(patterns, complaints(cases), strict=True):
        found = [bool(re.search(pattern.replace("_-", "-_"), text)) for text in texts]
        assert [complaint is None for complaint in said] == found, pattern


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"const": 1234567890123456789}, "1234567890123456789", "1234567890123456788"),
        ({"maximum": 2**63 - 1}, str(2**63 - 1), str(2**63)),
        ({"exclusiveMaximum": 10**80}, "9" * 80, "1e80"),
        ({"multipleOf": 0.01}, "19.99", "19.999"),
        ({"multipleOf": 7}, str(7**40), str(7**40 + 1)),
        ({"uniqueItems": True}, "[1, true, [1], {}]", '[{"a": 1, "b": 2}, {"b": 2.0, "a": 1}]'),
        ({"pattern": r"^\p{Lu}[\p{L}\p{Nd}]+\P{L}$"}, '"É東٣!"', '"é東٣!"'),
        ({"format": "hostname"}, '"' + "a." * 126 + 'a"', '"' + "a." * 127 + 'a"'),
        ({"oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]}, '"::1"', '"x"'),
        ({"items": [{"const": 1}], "additionalItems": False}, "[1]", "[1, 1]"),
        ({"minimum": 1, "exclusiveMinimum": True}, "1.5", "1"),
        ({"$id": "http://a/b.json", "items": {"$ref": "b.json"}, "maxItems": 1}, "[[]]", "[[1,2]]"),
    ],
)
def test_what_doubles_and_one_draft_would_miss(schema, right, wrong):
    [[of_right, of_wrong]] = complaints([(schema, [right, wrong])])
    assert of_right is None
    assert "breaks the strict schema" in of_wrong


def test_nested_unions_take_no_exponential_time():
    branches = [{"properties": {"x": {"$ref": "#"}, "t": {"const": tag}}} for tag in range(3)]
    text = '{"x":' * 50 + '{"t":0}' + ',"t":2}' * 50
    assert complaints([({"oneOf": branches}, [text])]) == [[None]]
