"""roomd's renderer, and Jinja2 with Hugging Face's settings."""

import functools
import json
import os
import subprocess
from datetime import datetime
from pathlib import Path

import jinja2
import jinja2.ext
import jinja2.sandbox

import harness

OWN_FOLDER = harness.ROOT / "tests/templates"


def own_template(name):
    return (OWN_FOLDER / f"{name}.jinja").read_text()


def template_paths():
    """The project's templates, and those in the folders that ROOMD_TEMPLATES lists."""
    paths = sorted(OWN_FOLDER.glob("*.jinja"))
    for folder in filter(None, os.environ.get("ROOMD_TEMPLATES", "").split(os.pathsep)):
        extra = sorted(Path(folder).glob("*.jinja"))
        assert extra, f"ROOMD_TEMPLATES names {folder}, which holds no templates"
        paths += extra
    return paths


def ask(requests):
    """The answers of tests/tools/render_template.c, from one process."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    tool = harness.BUILD / "tests/tools/render_template"
    done = subprocess.run([tool], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def ask_one(**request):
    return ask([request])[0]


def bracket_literals(answer):
    """The answer's text, with «» around each part that came from the client."""
    text = answer["text"].encode()
    for start, end in reversed(answer["literals"]):
        text = text[:start] + "«".encode() + text[start:end] + "»".encode() + text[end:]
    return text.decode()


class Generation(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_show"), [], [], body)

    def _show(self, caller):
        return caller()


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    layout = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def raise_exception(message):
    raise jinja2.TemplateError(message)


JINJA = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
)
JINJA.filters["tojson"] = tojson
JINJA.globals["raise_exception"] = raise_exception
JINJA.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)
compiled = functools.lru_cache(JINJA.from_string)


def oracle(template, variables):
    """Jinja2's text, or None where it raises."""
    try:
        return compiled(template).render(variables)
    except Exception:
        return None


def differences(cases):
    """The (template, variables) cases on which the two disagree, and how many Jinja2 rendered."""
    day = datetime.now().date()
    expected = [oracle(*case) for case in cases]
    answers = ask({"template": template, "variables": given} for template, given in cases)
    if datetime.now().date() != day:  # Some templates print the date.
        return differences(cases)
    wrong = [
        {"template": case[0][:200], "jinja2": text, "roomd": answer, "variables": case[1]}
        for case, text, answer in zip(cases, expected, answers, strict=True)
        if answer.get("text") != text
    ]
    return wrong, sum(text is not None for text in expected)
