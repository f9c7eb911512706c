"""Generation speed where speculation pays (a file rewritten with a small edit), and where it does
not (prose). Random weights copy nothing, so this always runs the real model."""

from functools import partial

from bench.case import BASELINE, Case
from bench.load import stream_all

CONTEXT = 4096
SOURCE = '''import json
from pathlib import Path


def load_orders(path):
    """Read the orders, skipping those that were cancelled."""
    records = json.loads(Path(path).read_text())
    return [record for record in records if record["status"] != "cancelled"]


def total_price(order, tax_rate=0.2):
    cost = sum(item["price"] * item["quantity"] for item in order["items"])
    if cost > 100:
        cost -= order.get("discount", 0)
    return round(cost * (1 + tax_rate), 2)


def by_customer(orders):
    totals = {}
    for order in orders:
        name = order["customer"].strip().title()
        totals[name] = totals.get(name, 0) + total_price(order)
    return sorted(totals.items(), key=lambda pair: pair[1], reverse=True)


def main():
    for name, amount in by_customer(load_orders("orders.json")):
        print(f"{name:20} {amount:10.2f}")
'''
OLD_NAME, NEW_NAME = "load_orders", "read_orders"
# A model this small only copies once its answer has begun, edit included.
OPENING = SOURCE[: SOURCE.index(OLD_NAME)] + NEW_NAME
# At the call, the old name and the new are nearly tied. This makes every server do the edit.
AGAINST_OLD_NAME = {"2386": -2}  # the token "load"
TOPICS = ["how bread is made", "a walk by the sea", "why leaves fall", "the first railways"]
BEST_FLAGS = {
    "spec_type": "ngram-simple",
    "spec_ngram_simple_size_n": 4,
    "spec_ngram_simple_size_m": 64,
}


def chat_prompt(question, opening=""):
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{opening}"


def generate(server, bodies):
    """Tokens a second from the first token on, and the first answer's text."""
    stream_all(server, "/v1/completions", [{"prompt": "Hello", "max_tokens": 4}])
    answers, _ = stream_all(server, "/v1/completions", bodies)
    tokens = sum(answer.usage["completion_tokens"] - 1 for answer in answers)
    seconds = max(each.end_s for each in answers) - min(each.first_event_s for each in answers)
    text = "".join(choice["text"] for chunk in answers[0].chunks for choice in chunk["choices"])
    return {"tok/s": tokens / seconds}, text


def rewrite(tokens, server):
    question = f"```python\n{SOURCE}```\nRename {OLD_NAME} to {NEW_NAME}. Write the whole file."
    body = {"prompt": chat_prompt(question, f"```python\n{OPENING}"), "max_tokens": tokens}
    body["logit_bias"] = AGAINST_OLD_NAME
    # What the model adds after the file is new text, not a rewrite.
    figures, text = generate(server, [body | {"temperature": 0, "stop": [SOURCE[-8:-1], "```"]}])
    assert text[:80] in SOURCE, f"the model did not copy the file: {text!r}"
    return figures


def prose(streams, tokens, server):
    sampling = {"temperature": 0.8, "max_tokens": tokens, "ignore_eos": True}
    bodies = [
        {"prompt": chat_prompt(f"Write a long essay on {TOPICS[i % len(TOPICS)]}."), "seed": i}
        for i in range(streams)
    ]
    return generate(server, [body | sampling for body in bodies])[0]


def cases(setup):
    model = setup.real_model()
    best = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in BEST_FLAGS.items())
    servers = {
        BASELINE: setup.llama_server(model, ctx_size=CONTEXT),
        f"{BASELINE} {best}": setup.llama_server(model, ctx_size=CONTEXT, **BEST_FLAGS),
        "roomd": setup.roomd(model, context=CONTEXT),
    }
    yield Case("Rewriting a file", servers, partial(rewrite, 40 if setup.quick else 400))
    for streams in setup.streams or [1, 4]:
        ours = {"context": CONTEXT * 2, "parallel": max(streams, 4)}
        servers = {
            "roomd --speculation off": setup.roomd(model, speculation="off", **ours),
            "roomd": setup.roomd(model, **ours),
        }
        tokens = 16 if setup.quick else max(256 // streams, 96)
        yield Case(f"Prose, {streams} at once", servers, partial(prose, streams, tokens))
