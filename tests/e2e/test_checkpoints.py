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


def tool_turn(turn, result_length=8):
    thought = {"role": "assistant", "content": "", "reasoning_content": text(turn, 4)}
    function = {"name": "A", "arguments": "{}"}
    thought["tool_calls"] = [{"id": f"c{turn}", "type": "function", "function": function}]
    return [thought, said("tool", -turn, result_length) | {"tool_call_id": f"c{turn}"}]


def call_tools(chat, messages, turns):
    """Returns the conversation, each turn of which must resume at the end of the last prompt."""
    length = chat.send(messages)["usage"]["prompt_tokens"]
    for turn in range(turns):
        messages = [*messages, *tool_turn(turn)]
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


def test_it_also_does_where_the_task_was_first_seen_half_done(chat):
    """As after a lost cache. The file has room for four of the history's many checkpoints."""
    messages = [said("system", 1, 600), said("user", 2, 200)]
    for turn in range(4):
        messages += tool_turn(turn, 700)
    chat.send(messages)
    chat.unload()
    assert 800 <= chat.resumed([*messages, said("assistant", 5, 20), said("user", 6, 20)]) < 850


@pytest.mark.parametrize("task", ["with a note", "half done"])
def test_it_also_does_for_a_later_task_that_no_users_message_ends(chat, task):
    messages = [said("system", 1, 200), said("user", 2, 100)]
    chat.send(messages)
    messages += [said("assistant", 3, 200), said("user", 4, 100)]
    messages += [said("system", 7, 100)] if task == "with a note" else tool_turn(9)
    messages = call_tools(chat, messages, 3)
    chat.unload()
    resumed = chat.resumed([*messages, said("assistant", 5, 20), said("user", 6, 20)])
    assert resumed >= (700 if task == "with a note" else 600)


def test_it_also_does_for_a_task_of_one_token(roomd, make_model, tmp_path):
    """In a real vocabulary the role is one token too, so its two markers are as close as here."""
    template = tmp_path / "short roles.jinja"
    source = SETTINGS["chat_template"].read_text()
    template.write_text(source.replace("+ message.role +", "+ message.role[0] +"))
    model = make_model("hybrid", kind="hybrid", context=16384)
    chat = Chat("hybrid", roomd(model, **SETTINGS | {"chat_template": template}), None)
    messages = [said("user", 1, 600), said("assistant", 2, 300), said("user", 3, 1)]
    messages += tool_turn(0, 100) + tool_turn(1, 100)
    chat.send(messages)
    assert cached(chat.send([*messages, said("assistant", 5, 20), said("user", 6, 20)])) >= 900


@pytest.mark.parametrize("kind", ["hybrid", "swa"])
def test_so_do_eight_agents_that_take_turns_in_four_slots(roomd, make_model, kind):
    """Every other one is first seen after a tool call."""
    settings = SETTINGS | {"save_conversations": None, "parallel": 4}
    chat = Chat(kind, roomd(make_model(kind, kind=kind, context=16384), **settings), None)
    agents = [
        [said("system", 1, 600), said("user", 10 + agent, 400), *tool_turn(9) * (agent % 2)]
        for agent in range(8)
    ]
    question = [said("assistant", 5, 20), said("user", 6, 20)]
    for added in [], tool_turn(0, 100), tool_turn(1, 100), tool_turn(2, 100), question:
        agents = [messages + added for messages in agents]
        resumed = [cached(chat.send(messages)) for messages in agents]
    assert min(resumed) >= 1000


def test_the_debug_log_says_where_the_time_went(servers):
    chat = Chat("hybrid", servers["unified"], None)
    chat.send([said("user", 9, 100)])
    chat.server.wait_for_log(r"time since idle: answers 1 in .* ms, prompts .* checkpoints 1 in")
