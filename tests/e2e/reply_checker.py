"""Drives tests/tools/worker/check_reply.c: the reply parser, and grammars in both matchers."""

import json
import subprocess
from dataclasses import dataclass, field

import pytest

import harness

REASONING, CONTENT, CALL_NAME, CALL_ARGUMENTS = range(4)
CHOICES = ["auto", "none", "required", "named"]
FORMATS = ["text", "json_object", "json_schema"]


@dataclass
class Answer:
    text: str
    accepted: bool | None  # by the grammar
    reasoning: str = ""
    content: str = ""
    raw_calls: list = field(default_factory=list)

    @property
    def calls(self):
        return [(name, strict_json(arguments)) for name, arguments in self.raw_calls]


def strict_json(text):
    """Also refuses repeated keys and lone surrogates."""

    def unique(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    value = json.loads(text, object_pairs_hook=unique)
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    return value


def tool(name, properties=None, **function):
    parameters = {"type": "object", "properties": properties or {}}
    function = {"name": name, "description": "A tool.", "parameters": parameters} | function
    return {"type": "function", "function": function}


def read_answer(result):
    assert result["text"] is not None, "the grammar led into a dead end"
    assert result["stable"], f"the parts depend on the split: {result['text']!r}"
    answer = Answer(result["text"], result.get("accepted"))
    for part, text in result["parts"]:
        if part == REASONING:
            answer.reasoning += text
        elif part == CONTENT:
            answer.content += text
        elif part == CALL_NAME:
            answer.raw_calls.append((text, ""))
        else:
            answer.raw_calls[-1] = (answer.raw_calls[-1][0], text)
    return answer


class Checker:
    def __init__(self, process):
        self.process = process

    def ask(self, *answers, choice="auto", form="text", **request):
        request = {"template": "", "prompt": "", "answers": answers} | request
        request |= {"tool_choice": CHOICES.index(choice), "format": FORMATS.index(form)}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def judge(self, *answers, **request):
        """The given answers, and then those of `walks` that ended."""
        reply = self.ask(*answers, **request)
        assert reply["error"] is None, reply["error"]
        assert reply["loads"], reply["grammar"]
        return [read_answer(result) for result in reply["answers"]]

    def parse(self, answer, **request):
        return self.judge(answer, **request)[0]


@pytest.fixture(scope="module", name="checker")
def checker_fixture(tiny_model):
    command = harness.with_runtime("tests/tools/worker/check_reply", tiny_model)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, encoding="utf-8", **pipes) as process:
        try:
            yield Checker(process)
            process.stdin.close()
            assert process.wait(60) == 0
        finally:
            process.kill()
