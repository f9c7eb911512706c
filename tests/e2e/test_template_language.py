"""The Jinja interpreter against Jinja2, construct by construct, and its limits."""

import random
from pathlib import Path

import pytest

from templating.conversations import WEATHER, call, says
from templating.renderers import ask_one, bracket_literals, differences, own_template

VARIABLES = {
    "n": 7,
    "word": "héllo wörld 🙂",
    "numbers": [3, 1, 2],
    "table": {"a": 1, "B": [None, 2.5], "update": "x"},
    "rows": [
        {"name": "y", "n": 2, "tags": ["p", "q"]},
        {"name": "x", "n": 2, "tags": []},
        {"name": "z", "n": 1, "tags": ["r"]},
    ],
    "big": {f"k{i}": i for i in range(40)},
}

# One tuple of expressions a line. A line that is meant to raise holds only one.
EXPRESSIONS = (Path(__file__).parent / "templating/expressions.txt").read_text().splitlines()

STATEMENTS = [
    "{% set x = 1 %}{% for i in numbers %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}",
    "{% if true %}{% set x = 1 %}{% endif %}{{ x }}{% for i in [1] %}{% endfor %}{{ i }}",
    "{% for i in numbers %}{{ y }}{% if loop.first %}{% set y = 1 %}{% endif %}{% endfor %}",
    "{% if 0 %}a{% elif none %}b{% elif n %}c{% else %}d{% endif %}",
    "{% set a, (b, c) = 1, 'xy' %}{{ a, b, c }}{% for k, v in table.items() %}{{ k }}{% endfor %}",
    "{% set a, b = numbers %}",
    "{% set a, b = [1] %}",
    "{% set table.a = 1 %}",
    "{% set s = namespace(a=[]) %}{% for i in numbers %}{% set s.a = s.a + [i] %}"
    "{% endfor %}{{ s.a }}",
    "{% set a = word ~ 1 %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ a, b, c, b + b }}",
    "{% set a = [1] + [2] %}{% set b = a + [3] %}{{ a + [4], b, b[:1] + [5], b + b, a }}",
    "{% set x | upper | trim %} a{% set y = 1 %} {% endset %}{{ x }}{{ y }}",
    "{% filter replace('a', 'b') | upper %}a{{ n }}{% endfilter %}",
    "{% with n = 1, m = n %}{{ n, m }}{% endwith %}{{ n }}{% print n %}",
    "{% generation %}{% set n = 1 %}{{ n }}{% endgeneration %}{{ n }}",
    "{% for i in numbers %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0 }}"
    "{% endfor %}",
    "{% for i in 'ab' %}{{ loop.first, loop.last, loop.length, loop | length }}{% endfor %}",
    "{% for i in numbers if i != 1 %}{{ loop.previtem, loop.nextitem, loop.length }}{% endfor %}",
    "{% for i in [1, 1, 2] %}{{ loop.changed(i) }}{{ loop.cycle('a', 'b') }}{% endfor %}",
    "{% set s = namespace(on=1) %}{% for i in numbers if s.on %}{% set s.on = 0 %}"
    "{{ i }}{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in nothing %}{% else %}c{% endfor %}",
    "{% for i in numbers %}{% if i == 1 %}{% break %}{% endif %}{{ i }}{% else %}e{% endfor %}",
    "{% for i in numbers %}{% continue %}{% else %}e{% endfor %}",
    "{% for i in 'ab' %}{% for j in numbers if loop.first %}{{ loop.index }}{% endfor %}"
    "{% endfor %}",
    "{% for i in [1, [2, [3]]] recursive %}"
    "{{ loop(i) if i is iterable else loop.depth }}{% endfor %}",
    "{% for i in none %}{% endfor %}",
    "{% break %}",
    "{% set g = numbers | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% set j = joiner('+') %}{% for i in numbers %}{{ j() }}{{ i }}{% endfor %}",
    "{% macro m(a, b=a, c=3) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(1, c=2) }}{{ m() }}",
    "{% macro m(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ m(1, 2, x=3) }}{{ m(**table) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
    "{% macro m() %}{{ x }}{{ i }}{% endmacro %}{% set x = 1 %}{% for i in 'a' %}"
    "{{ m() }}{% endfor %}",
    "{% macro f(k) %}{{ 1 if k < 2 else k + f(k - 1) | int }}{% endmacro %}{{ f(60) + '<' }}",
    "{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(x, y=2) m() %}{{ x, y, n }}"
    "{% endcall %}",
    "{% macro m() %}{{ caller is defined }}{% endmacro %}{{ m() }}",
    "{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}",
    "{% macro m() %}{{ n }}{% endmacro %}{{ m() }}{% set n = 1 %}{{ m() }}",
    "{% for i in 'a' %}{{ n }}{% endfor %}{% set n = 1 %}",
    "{% for i in 'a' %}{{ n }}{% endfor %}{% set n = n + 1 %}",
    "{% for i in 'a' %}{{ n }}{% endfor %}{% if n %}{% set n = 1 %}{% endif %}",
    "a {% raw %} {{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{{ {'a': {'b': 1}}}}{{ '}}' }}{# {{ #}{ { %}",
    "a\r\nb\rc\n\n",
    "{% if false %}{{ n | unheard_of }}{% endif %}",
    "{% if true %}",
    "{% endif %}",
    "{{ }}",
    "{{ 1 + }}",
    "{{ (1 }}",
    "{{ 'a }}",
    "{# a",
]


@pytest.mark.parametrize("line", EXPRESSIONS)
def test_expression(line):
    assert not differences([("{{ " + line + " }}", VARIABLES)])[0]


@pytest.mark.parametrize("source", STATEMENTS)
def test_statement(source):
    assert not differences([(source, VARIABLES)])[0]


def test_white_space_control():
    rng = random.Random(1)

    def piece():
        before, after = rng.choices(["", "", "-", "+"], k=2)
        tags = ["{%@ set x = 1 $%}", "{{@ n $}}", "{#@ c $#}", "{% raw %} \n {%@ endraw $%}"]
        tag = rng.choice(tags).replace("@", before).replace("$", after)
        return rng.choice([tag, tag, " ", "\t", "\n", "\n", "\r\n", "a", "\u00a0"])

    sources = ["".join(piece() for _ in range(8)) for _ in range(600)]
    wrong, rendered = differences([(source, {"n": 7}) for source in sources])
    assert not wrong[:1]
    assert rendered > 400


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'<' + x + '>' ~ x", "<« a<b »>« a<b »"),
        ("('[' + x + ']')[1:4], 1", "('« a<»', 1)"),
        ("(x + '!').split('<') | join('/')", "« a»/«b »!"),
        ("(x ~ 'c') | trim | upper | replace('A', 'z')", "z«<B »C"),
        ("('c' ~ x) | reverse", "« b<a »c"),
        ("table | tojson", '{"«k\\n»": ["«v»", 1]}'),
        ("table", "{'«k\\n»': ['«v»', 1]}"),
        ("'(%s)' % x ~ '({:>6})'.format(x)", "(« a<b »)( « a<b »)"),
        ("'i' | safe + x", "i« a&lt;b »"),
        ("('1\n' ~ x) | indent(1) | title", "1\n « A<B »"),
        ("strftime_now(x)", "« a<b »"),
    ],
)
def test_the_clients_bytes_are_tracked(expression, expected):
    variables = {"x": " a<b ", "table": {"k\n": ["v", 1]}}
    answer = ask_one(template="{{ " + expression + " }}", variables=variables)
    assert bracket_literals(answer) == expected


def repeated(body, start="''"):
    loops = "{% for i in range(100000) %}{% for j in range(100000) %}"
    return f"{{% set s = namespace(x={start}) %}}{loops}{body}{{% endfor %}}{{% endfor %}}"


NESTED = "{% set s = namespace(x=[]) %}{% for i in range(50000) %}{% set s.x = [s.x] %}{% endfor %}"


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("\n{% include 'x' %}", "line 2: the tag 'include' is not supported"),
        ("\n\n{{ 1 | urlize }}", "line 3: the filter 'urlize' is not supported"),
        ("{{ 1 is prime }}", "line 1: the test 'prime' is not supported"),
        ("{{ 'a'.encode() }}", "the method 'encode' is not supported"),
        ("{{ lipsum() }}", "'lipsum', which is undefined"),
        ("{{ 2 ** 64 }}", "beyond 64 bits"),
        pytest.param("a" * 2**21, "size limit", id="long source"),
        pytest.param("{{" + "(" * 100000, "depth limit", id="brackets"),
        pytest.param("{{ 1" + "+1" * 50000 + "}}", "depth limit", id="long sum"),
        pytest.param("{% if 1 %}" * 50000, "depth limit", id="nested tags"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "depth limit"),
        (NESTED + "{{ s.x }}", "depth limit"),
        (NESTED + "{{ s.x | tojson }}", "depth limit"),
        (NESTED + "{{ s.x == s.x[0] }}", "depth limit"),
        (repeated(""), "step limit"),
        (repeated("{{ s.x.count('b') }}", "'a' * 999999"), "step limit"),
        (repeated("{% set s.x = s.x + s.x %}", "'a'"), "output limit"),
        (repeated("{{ s.x }}", "'a' * 999"), "output limit"),
        (repeated("{% set s.x = s.x + s.x %}", "[1]"), "memory limit"),
    ],
)
def test_errors_name_their_cause(source, error):
    assert error in ask_one(template=source, variables={})["error"]


def long_conversation(size_bytes, message_bytes):
    text = "é line\n" * (message_bytes // 8)
    cycle = [
        says("user", text),
        says("assistant", text, tool_calls=[call("abcdefghi", "{}")]),
        says("tool", text, tool_call_id="abcdefghi"),
        says("assistant", text),
    ]
    return (cycle * (size_bytes // message_bytes))[: size_bytes // message_bytes]


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["json_calls", "alternating"])
@pytest.mark.parametrize("message_bytes", [1000, 10**7])
def test_ten_megabytes_fit_the_limits_and_a_fixed_multiple_of_memory(name, message_bytes):
    """The step limit is linear in the input, so quadratic copying would reach it."""
    messages = long_conversation(10**7, message_bytes)
    answer = ask_one(template=own_template(name), messages=messages, tools=[WEATHER])
    assert len(answer["text"].encode()) > 0.99 * 10**7
    assert 10**7 < answer["peak_kib"] * 1024 < 25 * 10**7


def test_a_template_may_scan_the_conversation_once_for_each_message():
    source = (
        "{% for m in messages %}{% for o in messages %}{{ 'x' if m is sameas o }}"
        "{% endfor %}{% endfor %}"
    )
    answer = ask_one(template=source, variables={"messages": list(range(1200))})
    assert answer["text"] == "x" * 1200


def test_garbage_is_collected_while_values_in_use_survive():
    source = (
        "{% macro churn(k) %}{% for i in range(40) %}{% set t = word * 999 %}{% endfor %}"
        "{% set s.kept = s.kept + [k ~ word] %}{{ k }}{% endmacro %}"
        "{% set s = namespace(kept=[]) %}"
        "{% for k in range(80) if churn(k) %}"
        "{{ [s.kept[-1] ~ k, churn(k), {k: word ~ k}, loop.last] }}{% endfor %}{{ s.kept }}"
    )
    assert differences([(source, VARIABLES)]) == ([], 1)
