"""What saving a conversation asks of the GPU."""

from harness.room import load

TOKENS = 300


def test_answers_that_ran_side_by_side_are_saved_in_few_submissions(on_vulkan, host, tiny_model):
    server = on_vulkan(tiny_model, context=2048, kv_layout="unified", speculation="off")
    load(server, "tiny").expect()
    body = {"model": "tiny", "prompt": list("ABCD"), "max_tokens": TOKENS, "ignore_eos": True}
    server.post("/v1/completions", body | {"temperature": 0}).expect()
    before = host.allocations  # submissions count too
    server.post("/models/tiny/unload").expect()
    assert server.log.count("saved a conversation") == 4
    assert 0 < host.allocations - before < TOKENS
