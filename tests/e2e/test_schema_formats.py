"""Each "format" against an independent validator, in both directions."""

import datetime
import email.errors
import email.headerregistry
import ipaddress
import json
import random
import re
import urllib.parse
import uuid

import fqdn
import idna
import isodate
import jsonpointer
import pydantic
import pytest
import rfc3339_validator
import rfc3986_validator
import uri_template

from reply_checker import checker_fixture  # noqa: F401


def reads(parse):
    def valid(text):
        try:
            parse(text)
        except (ValueError, IndexError, email.errors.MessageError):
            return False
        except jsonpointer.JsonPointerException:
            return False
        return True

    return valid


def is_moment(text):
    """The library knows no lower case, year 0 or leap second, which the RFC has."""
    text = re.sub("^0000", "2000", text.upper())
    text = re.sub(r"(-(?:06-30|07-01|12-31|01-01)T\d\d:(?:14|29|44|59)):60", r"\1:59", text)
    return rfc3339_validator.validate_rfc3339(text)


def is_uri(rule, wide=False):
    def valid(text):
        if wide:
            text = re.sub("[\xa0-\U0010fffd]", lambda m: urllib.parse.quote(m[0]), text)
        # The library allows an IPv4 address inside an IPv6 one to have leading zeros.
        literal = re.search(r"//(?:[^/?#]*@)?\[([^vV].*?)\]", text)
        return bool(rfc3986_validator.validate_rfc3986(text.replace("[V", "[v"), rule=rule)) and (
            not literal or reads(ipaddress.IPv6Address)(literal[1])
        )

    return valid


def is_host(text):
    return text.isascii() and bool(text) and fqdn.FQDN(text, min_labels=1).is_valid


def is_email(text):
    """The library reads RFC 5322, which is RFC 5321 with comments, spaces and any domain."""
    local, _, domain = text.rpartition("@")
    if domain[:6].lower() == "[ipv6:" and domain.endswith("]"):
        known = reads(ipaddress.IPv6Address)(domain[6:-1]) and "%" not in domain
    elif domain.startswith("[") and domain.endswith("]"):
        known = reads(ipaddress.IPv4Address)(domain[1:-1])
    else:
        known = all(is_host(label[:31] + label[31:][-31:]) for label in domain.split("."))
    bare = re.sub(r'^"([^"\\]|\\.)*"$', "a", local)
    parse = reads(lambda spec: email.headerregistry.Address(addr_spec=spec))
    plain = text.isascii() and text.isprintable() and not set(bare) & set(' ()"')
    return known and plain and parse(bare + "@example.org")


def narrowed(text):
    """No grammar holds IDNA's tables, so any character beyond ASCII counts as a letter."""
    return re.sub("[\xa0-\U0010fffd]", "z", text)


def is_international_email(text):
    return not re.search(r"^\"(?:[^\\]|\\[ -~])*\\[^ -~]", text) and is_email(narrowed(text))


def is_duration(text):
    """The library reads all of ISO 8601: a plus, any fraction, weeks among other units, a date."""
    beyond = re.search(r"[+,:\n]|\.\d+[^S\d]|[YM].*W|W.|[T\d]$", text)
    return not beyond and reads(isodate.parse_duration)(re.sub(r"\d+", "1", text))


def is_uri_template(text):
    """The library takes any literal, and has defaults, lists and looser names of its own."""
    literals = re.sub(r"\{[^{}]+\}", "/", text)
    if not is_uri("URI_reference", wide=True)("?" + re.sub(r"[\[\]#]", "/", literals)):
        return False
    for inside in re.findall(r"\{([^{}]+)\}", text):
        # These operators are reserved, so the library refuses them.
        names = re.sub("^[-+#./;?&=,!@|]", lambda m: "-" * (m[0] == "-"), inside)
        if re.search(r"[^\w%.,:*]|(^|[.,])([.,:*]|$)|:0|%(?![0-9A-F]{2})", names, re.A | re.I):
            return False
        # It also ends prefixes at 999, where the RFC has 9999.
        if not uri_template.validate("{" + re.sub(r"(:\d)\d", r"\1", names) + "}"):
            return False
    return True


def is_uuid(text):
    return reads(uuid.UUID)(text) and str(uuid.UUID(text)) == text.lower()


def is_relative_pointer(text):
    rest = re.fullmatch(r"(?:0|[1-9][0-9]*)(?:[+-][1-9][0-9]*)?(.*)", text, re.DOTALL)
    return bool(rest) and (rest[1] == "#" or reads(jsonpointer.JsonPointer)(rest[1]))


URIS = [
    "http://localhost:11434/api",
    "http://192.168.1.10/admin",
    "HTTPS://User:p%41ss@Example.COM:8443/a//b;c?d=e&f=/?#g",
    "ldap://[2001:db8::7]/c=GB?objectClass?one",
    "http://[::ffff:1.2.3.4]:80",
    "file:///etc/hosts",
    "mailto:John.Doe@Acme.com",
    "urn:isbn:0451450523",
    "s3://my_bucket/key",
]
REFERENCES = [*URIS, "", "../a/b:c", "//host", "?q#f"]
MOMENTS = ["2024-02-29T23:59:59.123456789+05:30", "0001-01-01t00:00:00z", "1900-02-28T19:00:00Z"]

# (format, its validator, values that are valid)
FORMATS = [
    ("date", lambda text: is_moment(text + "T00:00:00Z"), [moment[:10] for moment in MOMENTS]),
    ("time", lambda text: is_moment("2016-12-31T" + text), ["23:59:60Z", "08:30:06.25-08:00"]),
    ("date-time", is_moment, [*MOMENTS, "1990-12-31T15:59:60-08:00"]),
    (
        "email",
        is_email,
        [
            "John.Doe@Acme.com",
            "o'b+t_@x-1.museum",
            '"a b\\"@"@host',
            "a@[10.0.0.1]",
            "a@[IPv6:::1]",
        ],
    ),
    ("hostname", is_host, ["NAS", "xn--bcher-kva.Example.com.", "3com.a.b.c.d.e", "a" * 63 + ".b"]),
    (
        "idn-email",
        is_international_email,
        ["실례.É@실례.테스트", "用户+a@例子.广告", '"é b"@x-1.fr', "é@[10.0.0.1]"],
    ),
    (
        "idn-hostname",
        lambda text: is_host(narrowed(text)),
        ["Bücher.例え.jp", "xn--bcher-kva.example.", "é-1.fr", "a" * 63 + ".é"],
    ),
    ("duration", is_duration, ["P1Y2M3DT4H5M6S", "P12W", "PT36H", "-PT0.5S", "P1Y3D", "PT1H2S"]),
    (
        "uri-template",
        is_uri_template,
        ["http://example.com/~{user}/{term:1}{?q,lang}{/path*}", "{+a.b}é%20{#x:9999}", "{a%41}"],
    ),
    ("ipv4", reads(ipaddress.IPv4Address), ["192.168.1.10", "0.0.0.0", "255.249.200.199"]),
    (
        "ipv6",
        lambda text: reads(ipaddress.IPv6Address)(text) and "%" not in text,
        ["::", "FE80::1", "1:2:3:4:5:6:7:8", "1:2:3:4:5:6:7::", "::2:3:4:5:6:7:8", "1::f:1.2.3.4"],
    ),
    ("uuid", is_uuid, [str(uuid.UUID(int=0)), "2EB8AA08-AA98-F1EA-74AA-73B441D16380"]),
    (
        "uuid4",
        lambda text: is_uuid(text) and uuid.UUID(text).version == 4,
        ["98D80576-482e-427f-B434-7f86890ab222"],
    ),
    ("uri", is_uri("URI"), URIS),
    ("uri-reference", is_uri("URI_reference"), REFERENCES),
    ("iri", is_uri("URI", wide=True), [*URIS, "https://bücher.example/東京?😀"]),
    ("url", is_uri("URI", wide=True), URIS),
    ("iri-reference", is_uri("URI_reference", wide=True), [*REFERENCES, "東京#é"]),
    ("json-pointer", reads(jsonpointer.JsonPointer), ["", "/a~0b/~1//0", '/"é\\ ']),
    ("relative-json-pointer", is_relative_pointer, ["0", "10/a~1b", "2#", "0-1/x"]),
]


def ask(name):
    return {"form": "json_schema", "schema": {"type": "string", "format": name}, "strict": True}


def mutate(chance, text):
    at = chance.randint(0, len(text))
    new = chance.choice([*"0123456789aFgZ-.:/@%~_[]# é", *text, "", text[at : at + 2]])
    return text[:at] + new + text[at + chance.randrange(3) :]


@pytest.mark.parametrize(("name", "is_valid", "values"), FORMATS, ids=[row[0] for row in FORMATS])
def test_the_grammar_agrees_with_a_validator(checker, name, is_valid, values):
    assert all(map(is_valid, values))
    chance = random.Random(name)
    texts = values + [mutate(chance, chance.choice(values)) for _ in range(200)]
    answers = checker.judge(*map(json.dumps, texts), walks=25, **ask(name))
    assert len(answers) > len(texts)
    verdicts = {json.loads(answer.text): answer.accepted is not False for answer in answers}
    assert {text: verdict for text, verdict in verdicts.items() if verdict != is_valid(text)} == {}


# These validators read more than the RFC, or less, so each is held to what it can tell.


def test_durations_are_what_pydantic_writes_and_reads(checker):
    adapter = pydantic.TypeAdapter(datetime.timedelta)
    chance = random.Random(0)
    spans = [datetime.timedelta(seconds=chance.uniform(-1, 9) ** 9) for _ in range(60)]
    texts = [adapter.dump_json(span).decode() for span in spans] + ['"P1Y2M3DT4H5M6S"', '"P12W"']
    answers = checker.judge(*texts, walks=25, **ask("duration"))
    for answer in answers:
        assert answer.accepted is not False, answer.text
        adapter.validate_json(re.sub(r"\d+", "1", answer.text))
    wrong = ['"P"', '"PT"', '"P1DT"', '"P1D2Y"', '"P1S"', '"P1Y1W"', '"1D"']
    assert not any(answer.accepted for answer in checker.judge(*wrong, **ask("duration")))


def test_uri_templates(checker):
    right = ["http://example.com/~{user}/{term:1}{?q,lang}{/path*}", "{+a.b}é%20{#x:999}", ""]
    wrong = ["{", "{}", "a}", "{a b}", "{a:0}", "{a,}"]
    answers = checker.judge(*map(json.dumps, right + wrong), **ask("uri-template"))
    assert [answer.accepted for answer in answers] == [True] * len(right) + [False] * len(wrong)
    assert all(map(uri_template.validate, right))


@pytest.mark.parametrize(("name", "before"), [("idn-email", "É.실@"), ("idn-hostname", "")])
def test_every_name_that_idna_takes_is_admitted(checker, name, before):
    chance = random.Random(name)
    scripts = ["abü-ß1", "例え・テ", "실례", "пример-", "مثال", "उदाहरण्\u200d", "𠀀𠀁"]
    hosts = [
        ".".join("".join(chance.choices(chance.choice(scripts), k=size)) for size in sizes)
        for sizes in (chance.choices(range(1, 20), k=chance.randint(1, 4)) for _ in range(300))
    ]
    texts = [json.dumps(before + host) for host in filter(reads(idna.encode), hosts)]
    assert len(texts) > 100
    assert [each.text for each in checker.judge(*texts, **ask(name)) if not each.accepted] == []
