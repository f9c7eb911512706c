"""Templates and a model's words, for the tests of tools in every API."""

TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n{{ '' }}"
)
SAID = (
    "<think>\nTwo places.\n</think>\n\nLooking."
    '\n<tool_call>\n{"name": "weather", "arguments": {"city": "Köln"}}\n</tool_call>'
    '\n<tool_call>\n{"name": "time", "arguments": {"city": "Oslo"}}\n</tool_call>'
)
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Köln", "Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
# For the real model, with one tool that counts visitors.
VISITORS_TEMPLATE = (
    "{% if tools %}<|im_start|>system\nTools: {{ tools[0].function.name }}<|im_end|>\n"
    "{% endif %}{% for m in messages %}"
    "<|im_start|>{{ 'user' if m.role == 'tool' else m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n"
    "</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    # The model never learnt tools, and would copy its own call without this start.
    "{% if messages[-1].role == 'tool' %}The number of visitors was{% endif %}{% endif %}"
)
