"""Sounds through a projector, on random weights."""

import io
import wave

import numpy as np
import pytest
import soundfile

from harness import media, room, write_model
from harness.media import ask, cached, length, peak_bytes, scores, send, user

CELLS = 750
RATE_HZ = 16000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    write_model(folder / "eye.gguf", ascii=True, context=16384)
    media.write_projector(folder / "mmproj-F16.gguf", media.hearing)
    return folder


@pytest.fixture(scope="module")
def server(module_roomd, folder):
    return module_roomd(folder, context=2048)


def chord(seconds=2, rate_hz=RATE_HZ, lowest_hz=200):
    times_s = np.arange(int(seconds * rate_hz)) / rate_hz
    waves = [np.sin(2 * np.pi * lowest_hz * step * times_s) for step in (1, 3, 7)]
    return sum(waves) * np.sin(np.pi * times_s / seconds) / 4


def part(samples, rate_hz=RATE_HZ, kind="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples, rate_hz, format=kind)
    return part_of(file.getvalue())


def part_of(file):
    return {"type": "input_audio", "input_audio": {"data": media.encoded(file), "format": "wav"}}


def test_logprobs_agree_with_llama_server_and_a_sound_is_reused(server, llama_server, folder):
    theirs = llama_server(folder / "eye.gguf", mmproj=folder / "mmproj-F16.gguf")
    turn = user("Hear", part(chord()), "this")
    expected, answer = ask(theirs, turn), ask(server, turn)
    assert length(answer) == length(expected) > CELLS
    assert scores(answer) == pytest.approx(scores(expected), abs=2e-2)
    assert cached(ask(server, user("Hear", part(chord()), "that"))) > CELLS
    assert cached(ask(server, user("Hear", part(chord(lowest_hz=300)), "this"))) < CELLS


def test_formats_rates_and_channels(server):
    def distance(sound):
        return np.abs(np.subtract(scores(ask(server, user(sound), max_tokens=1)), expected)).max()

    expected = scores(ask(server, user(part(chord())), max_tokens=1))
    near = distance(part(chord(lowest_hz=551))) / 4
    assert distance(part(chord(), kind="FLAC")) < near
    other = chord(lowest_hz=551, rate_hz=44100)
    stereo = np.stack([chord(rate_hz=44100) + sign * other / 4 for sign in (1, -1)], axis=1)
    assert distance(part(stereo, 44100)) < near
    for kind in ("MP3", "OGG"):
        assert length(ask(server, user(part(chord(), kind=kind)), max_tokens=1)) > CELLS


def silence(seconds):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 1, 4000, 0, "NONE", ""))
        sound.writeframes(bytes(int(seconds * 4000)))
    return file.getvalue()


@pytest.mark.parametrize(
    ("sound", "reason"),
    [
        (part_of(silence(301)), "longer than the limit of 300 s"),
        (part_of(silence(0)), "shorter than 0.1 s"),
        (part_of(silence(1)[:20]), "damaged"),
        (part_of(b"\x1aE\xdf\xa3" + bytes(64)), "not WAV, MP3, FLAC or Ogg"),
        (media.chat_part(media.noise(1)), "takes no images"),
    ],
    ids=["long", "empty", "cut", "WebM", "picture"],
)
def test_an_unusable_sound_is_refused_once_and_then_a_note(server, sound, reason):
    assert reason in send(server, user(sound)).expect(400)["error"]["message"]
    assert length(ask(server, user(sound), user("Go on"))) < CELLS


@pytest.mark.unsanitized
@pytest.mark.slow
def test_the_peak_at_the_limit_stays_under_the_plan(roomd, folder):
    servers = roomd(folder), roomd(folder, mmproj="none")
    tokens = length(ask(servers[0], user(part(np.zeros(300 * 96000, np.int16), 96000, "FLAC"))))
    ask(servers[1], user("1" * tokens))
    peaks = [peak_bytes(room.model(each, "eye")["pid"]) for each in servers]
    plans = [room.plan(each, "eye")["required_bytes"] for each in servers]
    assert peaks[0] - peaks[1] < plans[0] - plans[1]
