"""Requests that use every field. Add new fields here; never take one away."""

from harness import EMBEDDING_MODEL, RERANK_MODEL
from harness.tool_use import CITY

SAMPLING = {
    "temperature": 0.5,
    "top_p": 0.9,
    "top_k": 20,
    "min_p": 0.1,
    "presence_penalty": 0.1,
    "frequency_penalty": 0.1,
    "repeat_penalty": 1.1,
    "repeat_last_n": 8,
    "seed": 1,
    "logit_bias": {"65": 5},
    "ignore_eos": False,
    "stream": False,
}
SAMPLERS = {
    "dry_multiplier": 0.8,
    "dry_base": 1.5,
    "dry_allowed_length": 3,
    "dry_penalty_last_n": 64,
    "dry_sequence_breakers": ["."],
    "xtc_probability": 0.5,
    "xtc_threshold": 0.2,
    "typical_p": 0.9,
    "top_n_sigma": 2,
    "dynatemp_range": 0.2,
    "dynatemp_exponent": 1.5,
}
VARIABLES = {"chat_template_kwargs": {"tone": "dry"}}
HELLO = [{"role": "user", "content": "Hi"}]
TEXT = [{"type": "text", "text": "Hi"}]
FUNCTION = {"name": "weather", "description": "Looks it up", "parameters": CITY, "strict": True}
CALL = {"name": "weather", "arguments": '{"city": "Oslo"}'}
SCHEMA = {"name": "city", "schema": CITY, "strict": True}

# The least that each route needs.
PLAIN = {
    "/v1/chat/completions": {"model": "tiny", "messages": HELLO, "max_tokens": 2},
    "/v1/completions": {"model": "tiny", "prompt": "Hi", "max_tokens": 2},
    "/v1/responses": {"model": "tiny", "input": "Hi", "max_output_tokens": 2},
    "/v1/messages": {"model": "tiny", "messages": HELLO, "max_tokens": 2},
    "/v1/messages/count_tokens": {"model": "tiny", "messages": HELLO},
    "/v1/embeddings": {"model": EMBEDDING_MODEL.stem, "input": "one"},
    "/v1/rerank": {"model": RERANK_MODEL.stem, "query": "one", "documents": ["two"]},
    "/api/chat": {"model": "tiny", "messages": HELLO, "options": {"num_predict": 2}},
    "/api/generate": {"model": "tiny", "prompt": "Hi", "options": {"num_predict": 2}},
    "/api/embed": {"model": EMBEDDING_MODEL.stem, "input": "one"},
    "/api/embeddings": {"model": EMBEDDING_MODEL.stem, "prompt": "one"},
    "/api/show": {"model": "tiny"},
    "/api/pull": {"model": "tiny"},
    "/chat/completions": {"model": "tiny", "messages": HELLO, "max_tokens": 2},
    "/completion": {"model": "tiny", "prompt": "Hi", "n_predict": 2},
    "/infill": {"model": "coder", "input_prefix": "A", "input_suffix": "C", "n_predict": 2},
    "/tokenize": {"model": "tiny", "content": "Hi"},
    "/detokenize": {"model": "tiny", "tokens": [72]},
    "/apply-template": {"model": "tiny", "messages": HELLO},
    "/chat/completions/input_tokens": {"model": "tiny", "messages": HELLO},
    "/embedding": {"model": EMBEDDING_MODEL.stem, "content": "one"},
    "/models/unload": {"model": "tiny"},
    "/models/load": {"model": "tiny"},
    "/leases": {"name": "job", "host_bytes": 1024},
}
TOOLS = {
    "/v1/chat/completions": {"tools": [{"type": "function", "function": FUNCTION}]},
    "/v1/responses": {"tools": [{"type": "function", **FUNCTION}]},
    "/v1/messages": {
        "tools": [{"name": "weather", "description": "", "input_schema": CITY, "strict": True}]
    },
}

# Each set of fields goes on top of the plain request.
FIELDS = {
    "/v1/chat/completions": {
        "sampling": SAMPLING | {"n": 2, "stop": ["zz"], "logprobs": True, "top_logprobs": 2},
        "other spellings": {"max_tokens": None, "n_predict": 2, "repetition_penalty": 1.1},
        "stream": {
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_completion_tokens": 2,
        },
        "history": TOOLS["/v1/chat/completions"]
        | VARIABLES
        | {
            "messages": [
                {"role": "system", "content": "Be brief"},
                {"role": "developer", "content": "Be kind"},
                {"role": "user", "name": "me", "content": TEXT},
                {
                    "role": "assistant",
                    "reasoning_content": "Hm",
                    "tool_calls": [{"id": "a", "type": "function", "function": CALL}],
                },
                {"role": "tool", "tool_call_id": "a", "content": "3"},
            ],
            "tool_choice": {"type": "function", "function": {"name": "weather"}},
            "parallel_tool_calls": False,
            "reasoning_effort": "low",
        },
        "continued": {
            "messages": [*HELLO, {"role": "assistant", "reasoning": "Hm", "content": "Hel"}],
            "continue_final_message": True,
        },
        "any JSON": {"response_format": {"type": "json_object"}},
        "schema": {"response_format": {"type": "json_schema", "json_schema": SCHEMA}},
    },
    "/v1/completions": {
        "sampling": SAMPLING | {"n": 2, "stop": "zz", "echo": True, "logprobs": 0},
        "tokens": {"prompt": [[72, 105], [72]]},
    },
    "/v1/responses": {
        "sampling": SAMPLING | {"stop": ["zz"]},
        "history": TOOLS["/v1/responses"]
        | VARIABLES
        | {
            "instructions": "Be brief",
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
                {"type": "function_call", "call_id": "a", **CALL},
                {"type": "function_call_output", "call_id": "a", "output": "3"},
            ],
            "tool_choice": {"type": "function", "name": "weather"},
            "parallel_tool_calls": False,
            "reasoning": {"effort": "low"},
        },
        "other tools": {
            "tools": [
                {"type": "custom", "name": "patch"},
                {"type": "namespace", "name": "map", "tools": TOOLS["/v1/responses"]["tools"]},
            ],
            "input": [
                *HELLO,
                {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "x"},
                {"type": "custom_tool_call_output", "call_id": "a", "output": "done"},
            ],
        },
        "schema": {"text": {"format": {"type": "json_schema", **SCHEMA}}},
    },
    "/v1/messages": {
        "sampling": SAMPLING | {"stop_sequences": ["zz"]},
        "history": TOOLS["/v1/messages"]
        | VARIABLES
        | {
            "system": TEXT,
            "messages": [
                {"role": "user", "content": TEXT},
                {
                    "role": "assistant",
                    "content": [
                        {"type": "thinking", "thinking": "Hm"},
                        {"type": "tool_use", "id": "a", "name": "weather", "input": {}},
                    ],
                },
                {
                    "role": "user",
                    "content": [
                        {"type": "tool_result", "tool_use_id": "a", "content": "3"},
                        {"type": "tool_result", "tool_use_id": "b", "is_error": True},
                    ],
                },
            ],
            "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
            "thinking": {"type": "enabled", "budget_tokens": 1024},
        },
        "schema": {
            "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": CITY}}
        },
        "older schema": {"output_format": {"type": "json_schema", "schema": CITY}},
    },
    "/v1/embeddings": {"all": {"input": ["one"], "encoding_format": "base64", "dimensions": 8}},
    "/v1/rerank": {"all": {"documents": [{"text": "two"}], "top_n": 1, "return_documents": True}},
    "/api/chat": {
        "options": {
            "options": SAMPLERS | {"num_predict": 2, "num_ctx": 512, "seed": 1, "stop": ["zz"]},
            "logprobs": True,
            "top_logprobs": 2,
            "stream": False,
            "keep_alive": "5m",
        },
        "history": {
            "tools": [{"type": "function", "function": FUNCTION}],
            "messages": [
                *HELLO,
                {
                    "role": "assistant",
                    "thinking": "Hm",
                    "tool_calls": [{"id": "a", "function": {"name": "weather"}}],
                },
                {"role": "tool", "tool_call_id": "a", "tool_name": "weather", "content": "3"},
            ],
            "think": False,
        },
        "any JSON": {"format": "json"},
    },
    "/api/generate": {
        "templated": {"system": "Be brief", "stream": False},
        "raw": {"raw": True},
        "gap": {"model": "coder", "suffix": "C"},
    },
    "/api/embed": {"all": {"input": ["one"], "truncate": False, "dimensions": 8}},
    "/chat/completions": {"verbose": {"verbose": True}},
    "/completion": {
        "sampling": SAMPLING | SAMPLERS | {"n_probs": 2, "return_tokens": True},
        "after sampling": {"n_probs": 2, "post_sampling_probs": True, "n_cmpl": 2},
        "grammar": {"grammar": 'root ::= "a"'},
        "schema": {"json_schema": CITY},
    },
    "/infill": {
        "all": {
            "prompt": "B",
            "input_extra": [{"filename": "A.H", "text": "A"}],
            "n_indent": 1,
            "t_max_predict_ms": 500,
            "response_fields": ["content"],
        }
    },
    "/tokenize": {"all": {"add_special": True, "parse_special": False, "with_pieces": True}},
    "/leases": {"all": {"device_bytes": 1024, "ttl_seconds": 600, "wait_seconds": 1}},
}
# Their members are the client's own.
OPAQUE = ("parameters", "schema", "input_schema", "logit_bias", "chat_template_kwargs")


def with_one_field_broken(value, path=""):
    """Yields (path, a copy of `value` with a wrong type there) for each field."""
    if isinstance(value, dict) and value and path.rpartition(".")[2] not in OPAQUE:
        for key, member in value.items():
            for where, broken in with_one_field_broken(member, f"{path}.{key}"):
                yield where, value | {key: broken}
    elif isinstance(value, list):
        for i, item in enumerate(value):
            for where, broken in with_one_field_broken(item, f"{path}[{i}]"):
                yield where, [*value[:i], broken, *value[i + 1 :]]
    elif value is not None:
        yield path, [[{}]]
