"""A model that cannot rewind resumes where chats and agents return, and answers the same."""

import pytest

import harness
from test_serving_cache import EXACT, TOLERANCE, cached, complete, text

SETTINGS = EXACT | {"context": 16384, "chat_template": harness.ROOT / "tests/bench/agent.jinja"}
MARKERS = 40  # the most tokens that the template writes between two messages


@pytest.fixture(scope="module")
def servers(module_roomd, make_model):
    models = [make_model(kind, kind=kind, context=16384) for kind in ("hybrid", "swa")]
    saving = SETTINGS | {"save_conversations": None, "log_level": "debug"}
    return {
        "plain": module_roomd(*models, parallel=1, **SETTINGS),
        "unified": module_roomd(*models, kv_layout="unified", **saving),
        "split": module_roomd(*models, kv_layout="split", **saving),
    }


class Chat:
    def __init__(self, kind, server, plain):
        self.kind, self.server, self.plain = kind, server, plain

    def send(self, messages, server=None):
        body = {"model": self.kind, "messages": messages, "max_tokens": 2, "temperature": 0}
        body |= {"logprobs": True, "logit_bias": dict.fromkeys(range(ord("A"), ord("Z") + 1), 60)}
        return (server or self.server).post("/v1/chat/completions", body).expect()

    def resumed(self, messages):
        """The cached tokens of an answer that is checked against one from an empty cache."""
        complete(self.plain, self.kind, "!", 1)
        answers = [self.send(messages), self.send(messages, self.plain)]
        got, wanted = (each["choices"][0]["logprobs"]["content"][0]["logprob"] for each in answers)
        assert cached(answers[1]) == 0 and abs(got - wanted) < TOLERANCE
        return cached(answers[0])

    def unload(self):
        self.server.post(f"/models/{self.kind}/unload").expect()


@pytest.fixture(params=["hybrid-unified", "hybrid-split", "swa-unified", "swa-split"])
def chat(request, servers):
    kind, layout = request.param.split("-")
    chat = Chat(kind, servers[layout], servers["plain"])
    yield chat
    chat.unload()
    for path in (chat.server.state_dir / "conversations").glob("*/*"):
        path.unlink()


def said(role, seed, length):
    return {"role": role, "content": text(seed, length)}


def test_a_second_chat_resumes_after_the_system_prompt(chat):
    system = said("system", 1, 300)
    chat.send([system, said("user", 2, 100)])
    assert chat.resumed([system, said("user", 3, 100)]) >= 300


def test_a_second_question_resumes_near_the_end_of_a_document(chat):
    document = text(1, 1400)
    chat.send([{"role": "user", "content": document + text(2, 60)}])
    assert chat.resumed([{"role": "user", "content": document + text(3, 60)}]) >= 1400 - 512


@pytest.mark.parametrize(("question", "most_back"), [(700, 2048), (2300, 4096)])
def test_a_second_question_resumes_after_a_long_first_one(chat, question, most_back):
    chat.send([{"role": "user", "content": text(1, 2400) + text(2, question)}])
    again = [{"role": "user", "content": text(1, 2400) + text(3, 60)}]
    assert chat.resumed(again) >= 2400 + question - most_back


@pytest.mark.parametrize("before", [[], [said("system", 4, 100)]])
def test_a_second_chat_resumes_near_the_end_of_a_system_prompt_that_ends_otherwise(chat, before):
    def opening(folder):
        return [*before, {"role": "system", "content": text(1, 1400) + folder}, said("user", 2, 9)]

    chat.send(opening("A"))
    assert chat.resumed(opening("B")) >= 1400 - 512


def test_an_edited_question_resumes_after_the_message_before_it(chat):
    history = [said("user", 1, 100)]
    chat.send(history)
    history.append(said("assistant", 2, 300))
    chat.send([*history, said("user", 3, 100)])
    assert chat.resumed([*history, said("user", 4, 100)]) >= 400


def call_tools(chat, messages, turns):
    """Returns the conversation, each turn of which must resume at the end of the last prompt."""
    length = chat.send(messages)["usage"]["prompt_tokens"]
    for turn in range(turns):
        thought = {"role": "assistant", "content": "", "reasoning_content": text(turn, 4)}
        function = {"name": "A", "arguments": "{}"}
        thought["tool_calls"] = [{"id": f"c{turn}", "type": "function", "function": function}]
        messages = [*messages, thought, said("tool", -turn, 8) | {"tool_call_id": f"c{turn}"}]
        answer = chat.send(messages)
        assert cached(answer) >= length - MARKERS
        length = answer["usage"]["prompt_tokens"]
    return messages


@pytest.mark.parametrize(
    ("turns", "unloads"),
    [(8, False), (8, True), pytest.param(100, False, marks=pytest.mark.slow)],  # 96 are kept
)
def test_a_question_after_tool_calls_resumes_at_the_start_of_the_task(chat, turns, unloads):
    """The template drops the task's reasoning then. The task is not the chat's first."""
    messages = [said("system", 1, 200), said("user", 2, 100)]
    chat.send(messages)
    messages += [said("assistant", 3, 200), said("user", 4, 200)]
    messages = call_tools(chat, messages, turns)
    if unloads:
        chat.unload()
    assert 700 <= chat.resumed([*messages, said("assistant", 5, 20), said("user", 6, 20)]) < 800


def test_the_debug_log_says_where_the_time_went(servers):
    chat = Chat("hybrid", servers["unified"], None)
    chat.send([said("user", 9, 100)])
    chat.server.wait_for_log(r"time since idle: answers 1 in .* ms, prompts .* checkpoints 1 in")
