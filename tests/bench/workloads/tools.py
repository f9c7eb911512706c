"""What the grammar of `tool_choice: auto` costs, with 60 tools, in text and inside a call.

The request without tools has their list as its system message, so both prompts are the same.
The two answers differ, so speculation is off, which would favour one by chance."""

import json
from functools import partial

import harness
from bench.case import Case
from bench.load import stream_all

LEAD_TOKENS = 64  # are not timed: random weights must be forced through each byte of a call's head
TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls %}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VERBS = ("read", "write", "list", "move", "find", "run")
NOUNS = ("file", "page", "issue", "table", "branch", "task", "note", "job", "user", "log")
TOOLS = [
    {"type": "function", "function": {"name": f"{verb}_{noun}", "parameters": {"type": "object"}}}
    for verb in VERBS
    for noun in NOUNS
]
# Begins a call, and keeps its arguments open. The penalty leaves most tokens to chance.
CALLING = {
    "logit_bias": {str(harness.END_OF_TURN + 3): 30, str(ord("}")): -100},
    "frequency_penalty": 2,
}


def generate(server, body, tokens):
    """The seconds from the first token to the last, and the deltas."""
    body = body | {"max_tokens": tokens, "ignore_eos": True, "seed": 1}
    [answer], _ = stream_all(server, "/v1/chat/completions", [body])
    deltas = [choice["delta"] for chunk in answer.chunks for choice in chunk["choices"]]
    return answer.chunks[-1]["timings"]["predicted_ms"] / 1000, deltas


def speed(server, body, tokens, calls):
    lead_s, _ = generate(server, body, LEAD_TOKENS)
    whole_s, deltas = generate(server, body, LEAD_TOKENS + tokens)
    assert any(delta.get("tool_calls") for delta in deltas) == calls, deltas[:20]
    return tokens / (whole_s - lead_s)


def measure(steering, tokens, server):
    question = {"role": "user", "content": "Go on."}
    listing = {"role": "system", "content": json.dumps(TOOLS)}
    free = {"messages": [listing, question]} | steering
    held = {"messages": [question], "tools": TOOLS} | steering
    generate(server, held, LEAD_TOKENS)
    # Each goes first once, so that a drift of the clock rate favours neither.
    first, second, third, fourth = (
        speed(server, body, tokens, bool(steering) and body is held)
        for body in (free, held, held, free)
    )
    return {
        "tok/s without tools": (first + fourth) / 2,
        f"tok/s with {len(TOOLS)} tools": (second + third) / 2,
        "% of the speed kept": 100 * (second + third) / (first + fourth),
    }


def cases(setup):
    shape = "tiny" if setup.quick else "8b" if setup.device else "0.6b"
    options = {"context": 16384, "ascii": True} if setup.quick else {}
    model = setup.chosen_model or setup.shaped_model(shape, **options)
    template = setup.folder / "tools.jinja"
    template.write_text(TEMPLATE)
    servers = setup.roomds(model, chat_template=template, context=16384, speculation="off")
    tokens = 512 if setup.device or setup.quick else 128
    for title, steering in {"Text": {}, "A call's arguments": CALLING}.items():
        yield Case(
            f"{title}, {model.stem if setup.chosen_model else shape}",
            servers,
            partial(measure, steering, tokens),
        )
