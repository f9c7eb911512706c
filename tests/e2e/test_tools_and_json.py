"""Tools and structured output from the real model, through the openai SDK."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

# The model's own template has no tools.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
You can call these tools:
{% for tool in tools %}{{ tool.function | tojson }}
{% endfor %}Put each call's JSON between <tool_call> and </tool_call>.<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role | replace("tool", "user") }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


class Weather(BaseModel):
    """Gives the weather in a city."""

    city: Literal["Paris", "Oslo"]
    days: int = Field(ge=1, le=7)


class Pet(BaseModel):
    name: str = Field(pattern="^[A-Z][a-z]{1,6}$")
    age: int | None = Field(ge=0, le=30)


@pytest.fixture(scope="module")
def chat(module_roomd, real_model, template_file):
    path = template_file(TEMPLATE)
    server = module_roomd(real_model, context=2048, chat_template=path)
    return server.openai.chat.completions


def test_a_tool_round_trip(chat, real_model):
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    tools = [openai.pydantic_function_tool(Weather)]
    request = {"model": real_model.stem, "messages": messages, "tools": tools, "temperature": 0}
    with chat.stream(tool_choice="required", parallel_tool_calls=False, **request) as stream:
        pieces = [e for e in stream if e.type == "tool_calls.function.arguments.delta"]
        choice = stream.get_final_completion().choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "Weather")
    assert call.function.parsed_arguments.city == "Paris"
    assert len(pieces) > 1

    result = "It is snowing in Paris."
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    answer = chat.create(max_tokens=24, **request).choices[0].message
    assert answer.content or answer.tool_calls


def test_json_mode_gives_an_object(chat, real_model):
    messages = [{"role": "user", "content": 'Reply with the JSON {"ok": true}.'}]
    form = {"type": "json_object"}
    answer = chat.create(
        model=real_model.stem, messages=messages, response_format=form, temperature=0, max_tokens=99
    )
    assert isinstance(json.loads(answer.choices[0].message.content), dict)


@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_every_constrained_answer_validates(chat, real_model, count):
    def pet(seed):
        messages = [{"role": "user", "content": "Invent a pet, as JSON."}]
        request = {"model": real_model.stem, "messages": messages, "temperature": 1, "seed": seed}
        return chat.parse(response_format=Pet, **request).choices[0].message.parsed

    with ThreadPoolExecutor(4) as pool:
        pets = list(pool.map(pet, range(count)))
    assert all(isinstance(one, Pet) for one in pets)
    assert len({one.name for one in pets}) > 1
