"""The manual's recipe for transcriptions, with whisper-server, whisper-tiny and recorded speech."""

import re

import pytest

from harness import ROOT, room
from harness.models import DEPS

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized]

SPEECH = DEPS / "whisper/usr/share/sounds/debian/samples/en-Wikipedia-Ignore_All_Rules.wav"


@pytest.fixture(scope="module")
def server(module_roomd):
    manual = (ROOT / "docs/external-engines.md").read_text()
    recipe = re.search(r"\[model whisper-1\].*?(?=```)", manual, re.DOTALL)[0]
    recipe = recipe.replace("whisper-server", f"'{DEPS}/whisper/whisper-server'")
    recipe = re.sub(r"/srv/\S+", f"'{DEPS}/test-models/whisper-tiny.bin'", recipe)
    return module_roomd(config=recipe.replace("device_bytes", "; device_bytes"))


def transcribe(server, **fields):
    with SPEECH.open("rb") as file:
        return server.openai.audio.transcriptions.create(model="whisper-1", file=file, **fields)


def test_the_sdk_gets_the_spoken_words(server):
    assert "ignore all rules" in " ".join(transcribe(server).text.lower().split())
    assert room.loaded(server) == {"whisper-1"}


def test_subtitles_and_segments_have_times(server):
    assert re.match(r"1\n00:00:0\d,\d+ --> ", transcribe(server, response_format="srt"))
    last = transcribe(server, response_format="verbose_json").segments[-1]
    assert 0 <= last.start < last.end
