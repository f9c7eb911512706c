"""SmolVLM-256M looks at drawn pictures, through the official clients."""

import pytest

from harness import media
from harness.media import chat_part, drawing, lettering, user
from harness.smolvlm import MODEL, PROJECTOR

SHORT = {"model": MODEL.stem, "max_tokens": 12}
RED_DISC = chat_part(drawing("ellipse", "red"))

# Each picture takes several seconds of one core.
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(module_roomd):
    return module_roomd(MODEL, PROJECTOR, context=2048, temperature=0)


def test_shape_and_colour_through_openai(server):
    def ask(question):
        return server.openai.chat.completions.create(messages=[user(RED_DISC, question)], **SHORT)

    assert "circle" in ask("What shape is this?").choices[0].message.content.lower()
    second = ask("What color is it?")
    assert "red" in second.choices[0].message.content.lower()
    assert second.usage.prompt_tokens_details.cached_tokens > 128


def test_text_through_responses(server):
    turn = user(media.responses_part(lettering("ROOM 42")), "What does the text say?")
    answer = server.openai.responses.create(model=MODEL.stem, input=[turn], max_output_tokens=12)
    assert "room 42" in answer.output_text.lower()


def test_shape_and_colour_through_anthropic(server):
    picture = media.messages_block(drawing("rectangle", "blue"))
    for question, word in {"What shape is this?": "square", "What color is it?": "blue"}.items():
        answer = server.anthropic.messages.create(messages=[user(picture, question)], **SHORT)
        assert word in answer.content[0].text.lower()


def test_logprobs_agree_with_llama_server(server, llama_server):
    body = SHORT | {"messages": [user(RED_DISC, "Describe it.")], "max_tokens": 4}
    body |= {"temperature": 0, "logprobs": True}
    ours, theirs = (
        each.post("/v1/chat/completions", body).expect()
        for each in (server, llama_server(MODEL, mmproj=PROJECTOR))
    )
    assert ours["usage"]["prompt_tokens"] == theirs["usage"]["prompt_tokens"]
    places = (answer["choices"][0]["logprobs"]["content"] for answer in (ours, theirs))
    for own, other in zip(*places, strict=True):
        assert own["token"] == other["token"]
        assert own["logprob"] == pytest.approx(other["logprob"], abs=0.1)
