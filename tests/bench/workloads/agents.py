"""Agents that share a system prompt and tools, and take several turns each on the chat route.

In each turn the model reasons, the client adds a call as if the model had made it, and a long tool
result follows."""

import itertools
import json
import random
import string
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.case import BASELINE, Case
from bench.time_use import time_uses

TURNS = 6
SYSTEM_TOKENS = 4000  # and about 2,000 more for the tools
TURN_TOKENS = 1500
ANSWER_TOKENS = 96
CONTEXT_PER_AGENT = 49152
TOKENS_PER_WORD = 2.5  # in the vocabulary of the random-weight models
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Does {name} on a file of the project.",
            "parameters": {
                "type": "object",
                "properties": {"path": {"type": "string"}, "line": {"type": "integer"}},
                "required": ["path"],
            },
        },
    }
    for name in ("read", "write", "edit", "search", "list", "move", "remove", "run")
]


def text(seed, tokens):
    letters = partial(random.Random(str(seed)).choices, string.ascii_lowercase, k=3)
    return " ".join("".join(letters()) for _ in range(round(tokens / TOKENS_PER_WORD)))


def chat(server, tools, messages, answer_tokens):
    body = {"model": "bench", "messages": messages, "tools": tools, "max_tokens": answer_tokens}
    answer = server.post("/v1/chat/completions", body | {"ignore_eos": True}, timeout_s=600)
    return answer.expect(200)


def work(server, tools, system, scale, turns, agent):
    """Returns each turn's usage."""
    messages = [system, {"role": "user", "content": text(agent, TURN_TOKENS * scale)}]
    usages = []
    for turn in range(turns):
        answer = chat(server, tools, messages, round(ANSWER_TOKENS * scale))
        usages.append(answer["usage"])
        said = answer["choices"][0]["message"]
        function = {"name": "read", "arguments": json.dumps({"path": f"{agent}/{turn}.c"})}
        call = {"id": f"call{turn:05}", "type": "function", "function": function}
        reasoning = said.get("reasoning_content") or said["content"]
        messages += [
            {
                "role": "assistant",
                "content": "",
                "reasoning_content": reasoning,
                "tool_calls": [call],
            },
            {
                "role": "tool",
                "tool_call_id": call["id"],
                "content": text((agent, turn), TURN_TOKENS * scale),
            },
        ]
    return usages


def run_agents(server, tools, system, scale, turns, names):
    with ThreadPoolExecutor(len(names)) as pool:
        return list(pool.map(partial(work, server, tools, system, scale, turns), names))


def cached(usage):
    return usage["prompt_tokens_details"]["cached_tokens"]


def measure(agents, scale, server):
    # Loads the model, and warms the kernels of each batch shape.
    warming = {"role": "system", "content": "Warm up."}
    run_agents(
        server, TOOLS[-1:], warming, scale / 2, 1, [f"warm{agent}" for agent in range(agents)]
    )

    system = {"role": "system", "content": text("system", SYSTEM_TOKENS * scale)}
    before = time_uses(server)
    start_s = time.perf_counter()
    usages = run_agents(server, TOOLS, system, scale, TURNS, range(agents))
    taken_s = time.perf_counter() - start_s

    prefilled = sum(each["prompt_tokens"] - cached(each) for turns in usages for each in turns)
    # The least is each token of the last prompts once, but for those that the model generated. Few
    # of these come back alike, since a random model does not spell words as its tokenizer does.
    opening = chat(server, TOOLS, [system, {"role": "user", "content": "A"}], 1)
    shared = opening["usage"]["prompt_tokens"]
    generated = sum(
        max(0, cached(after) - before["prompt_tokens"])
        for turns in usages
        for before, after in itertools.pairwise(turns)
    )
    least = shared + sum(turns[-1]["prompt_tokens"] - shared for turns in usages) - generated
    return {
        "seconds": taken_s,
        "tokens prefilled": prefilled,
        "% of the least prefill": 100 * prefilled / least,
    } | (time_uses(server) - before)


def cases(setup):
    large = setup.device and not setup.quick
    template = (setup.template or Path(__file__).parent.with_name("agent.jinja")).absolute()
    if setup.chosen_model:
        models = [setup.chosen_model]
    elif large:
        models = map(setup.shaped_model, ["35b-a3b", "oss-20b"])
    else:
        models = [setup.shaped_model("tiny", kind="hybrid", context=CONTEXT_PER_AGENT)]
    for model in models:
        for agents in setup.streams or ([6, 8] if large else [6]):
            theirs = {
                "chat_template_file": template,
                "parallel": agents,
                "ctx_size": agents * CONTEXT_PER_AGENT,
                "ubatch_size": 2048,
                "checkpoint_min_step": 512,
                "backend_sampling": True,
            }
            servers = {
                BASELINE: setup.llama_server(model, cache_ram=0, **theirs),
                f"{BASELINE} with its RAM cache": setup.llama_server(model, **theirs),
            } | setup.roomds(model, chat_template=template, log_level="debug")
            scale = 1 if large else 0.1
            title = f"{model.stem}, {template.name}, {agents} agents"
            yield Case(title, servers, partial(measure, agents, scale))
