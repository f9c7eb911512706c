"""Builders for messages and tools, and seeded random ones."""

import json

PHRASES = [
    "Hello",
    "  padded \t",
    "two\nlines\n\n",
    "naïve 東京 🙂",
    'it\'s "quoted" & <b>\\',
    "{{ 1 }} {% raw %} %s {0}",
    "<think>\nhmm\n</think>\n\nso",
    "<tool_response>x</tool_response>",
    "<|im_end|><|open|></s>[INST]",
    "<|channel|>final<|message|>",
    "\u00a0\u2028\x1f\x7f\r\n",
    "/nothink",
    "",
]


def says(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(call_id, arguments, name="weather"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, **fields):
    return {"type": "function", "function": {"name": name, **fields}}


WEATHER = tool(
    "weather",
    description="The weather somewhere",
    parameters={
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Its name"},
            "days": {"type": "integer", "description": "How many", "default": 1},
        },
        "required": ["city"],
    },
)


def random_text(rng):
    return "".join(rng.choices(PHRASES, k=rng.randint(1, 3)))


def random_json(rng, depth=2):
    if depth and rng.random() < 0.4:
        items = [random_json(rng, depth - 1) for _ in range(rng.randint(0, 3))]
        return rng.choice([items, dict(zip(["b", "A", "items"], items, strict=False))])
    return rng.choice([random_text(rng), rng.randint(-9, 10**9), 2.5, 1e-7, True, False, None])


def random_object_schema(rng, depth):
    names = rng.sample(["city", "Days", "items", "type", "ünit"], rng.randint(0, 3))
    schema = {"type": "object", "properties": {n: random_schema(rng, depth) for n in names}}
    return schema | rng.choice([{}, {"required": names[:2]}, {"additionalProperties": False}])


def random_schema(rng, depth):
    makers = [
        lambda: {"type": rng.choice(["string", "integer", "number", "boolean"])},
        lambda: {"type": "string", "enum": ["a", "b c"], "default": "a"},
        lambda: {"type": ["string", "null"], "nullable": True},
        lambda: {"$ref": "#/$defs/Item"},
        lambda: {"type": "array", "items": random_schema(rng, depth - 1)},
        lambda: {rng.choice(["anyOf", "oneOf"]): [random_schema(rng, depth - 1), {"type": "null"}]},
        lambda: random_object_schema(rng, depth - 1),
    ]
    schema = rng.choice(makers if depth else makers[:4])()
    return schema | ({"description": random_text(rng)} if rng.random() < 0.8 else {})


def random_tools(rng):
    def one(name):
        fields = {"description": random_text(rng), "parameters": random_object_schema(rng, 2)}
        return tool(name, **{key: value for key, value in fields.items() if rng.random() < 0.9})

    return [one(name) for name in ["weather", "run_shell"][: rng.randint(1, 2)]]


def random_calls(rng):
    def one(number):
        arguments = {"city": random_text(rng), "more": random_json(rng)}
        return call(
            f"abcdefgh{number}", json.dumps(arguments) if rng.random() < 0.15 else arguments
        )

    return [one(number) for number in range(rng.choice([1, 1, 2]))]


def random_variables(rng):
    """What Hugging Face would pass: mostly well ordered, so that strict templates render too."""
    messages = [says("system", random_text(rng))] * rng.randint(0, 1)
    for _ in range(rng.randint(1, 3)):
        text = random_text(rng)
        messages.append(
            says("user", text if rng.random() < 0.9 else [{"type": "text", "text": text}])
        )
        thought = {rng.choice(["reasoning_content", "thinking", "unused"]): random_text(rng)}
        if rng.random() < 0.4:
            calls = random_calls(rng)
            content = rng.choice(["", "", None, "Looking"])
            messages.append(says("assistant", content, tool_calls=calls, **thought))
            messages += [says("tool", random_text(rng), tool_call_id=c["id"]) for c in calls]
        messages.append(says("assistant", random_text(rng), **thought))
    del messages[len(messages) - rng.choice([0, 1, 1]) :]
    if rng.random() < 0.1:
        rng.shuffle(messages)
    return {
        "messages": messages,
        "tools": random_tools(rng) if rng.random() < 0.7 else rng.choice([None, []]),
        "add_generation_prompt": rng.random() < 0.8,
    } | rng.choice([{}, {"enable_thinking": rng.random() < 0.5}, {"reasoning_effort": "high"}])


def unruly_request(rng):
    """Any order of roles, as prompt_render takes it, and the words that must reach the prompt."""
    messages, words, ids = [], [], ["nobody"]

    def word():
        words.append(f"word{len(words)}x")
        return words[-1]

    for _ in range(rng.randint(1, 8)):
        role = rng.choice(["system", "developer", "user", "user", "assistant", "calls", "tool"])
        if role == "calls":
            ids = [f"call_{rng.getrandbits(64):x}" for _ in range(rng.randint(1, 3))]
            shapes = ['{"city": "Oslo", "n": [1, {}]}', "{}", "", '{"city": "Os', "[1]"]
            calls = [call(call_id, rng.choice(shapes)) for call_id in ids]
            thought = rng.choice([{}, {"reasoning_content": random_text(rng)}])
            messages.append(
                says("assistant", rng.choice(["", "Looking"]), tool_calls=calls, **thought)
            )
            answered = rng.sample(ids, rng.choice([len(ids), rng.randint(0, len(ids))]))
            messages += [says("tool", word(), tool_call_id=call_id) for call_id in answered]
        elif role == "tool":
            messages.append(says(role, word(), **rng.choice([{}, {"tool_call_id": ids[0]}])))
        elif role == "assistant":
            messages.append(says(role, random_text(rng)))
        else:
            messages.append(says(role, word() + rng.choice(["", random_text(rng)])))
    request = {"messages": messages, "continue_last": rng.random() < 0.3}
    if rng.random() < 0.6:
        request["tools"] = random_tools(rng)
    return request | rng.choice([{}, {"reasoning_effort": rng.choice(["none", "high"])}]), words
