"""Pictures through a projector, on random weights. test_images_real.py has a model that can see."""

import io
import os
import shutil
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from harness import media, room, write_model
from harness.media import (
    ask,
    cached,
    chat_part,
    length,
    noise,
    peak_bytes,
    saved,
    scores,
    send,
    user,
)
from test_head import NOISY
from test_serving_cache import EXACT

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
PICTURE = noise(1)
MIB = 1 << 20
CELLS = 10 * 6
OK = {"role": "assistant", "content": "OK"}


def write_pair(folder, kind="hybrid", projector=media.grid):
    write_model(folder / "eye.gguf", kind=kind, ascii=True, context=8192)
    media.write_projector(folder / "mmproj-eye-F16.gguf", projector)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("pair"))


@pytest.fixture(scope="module")
def server(module_roomd, folder, tiny_model):
    return module_roomd(folder, tiny_model, max_image_pixels=1_000_000, max_image_tokens=256)


def like(answer, within=2e-2):
    return pytest.approx(scores(answer), abs=within)


def look(server, picture):
    return ask(server, user(chat_part(picture), "What?"))


@pytest.mark.parametrize(("kind", "projector"), [("hybrid", media.grid), ("swa", media.whole)])
def test_logprobs_agree_with_llama_server(roomd, llama_server, tmp_path, kind, projector):
    write_pair(tmp_path, kind, projector)
    theirs = llama_server(tmp_path / "eye.gguf", mmproj=tmp_path / "mmproj-eye-F16.gguf")
    # Small steps cut a grid into pieces, and must leave a whole picture whole.
    ours = roomd(tmp_path, batch_size=64, ubatch_size=64)
    tall = noise(2, (128, 448))
    messages = [user("A", chat_part(PICTURE), "B"), OK, user(chat_part(tall), chat_part(PICTURE))]
    expected, answer = ask(theirs, *messages), ask(ours, *messages)
    assert length(answer) == length(expected)
    assert scores(answer) == like(expected)


def test_every_route_sees_a_picture_in_a_turn_and_in_a_result(server):
    def chat(part):
        call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": "1", "content": part[1:]}
        messages = [user("Go", *part[:1]), {"role": "assistant", "tool_calls": [call]}, result]
        return length(ask(server, *messages))

    def messages(part, path=MESSAGES):
        call = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "1", "content": part[1:]}
        turns = [user("Go", *part[:1]), {"role": "assistant", "content": [call]}, user(result)]
        answer = server.post(path, {"model": "eye", "max_tokens": 1, "messages": turns}).expect()
        usage = answer.get("usage", answer)
        return usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)

    def responses(part):
        call = {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": "1", "output": part[1:]}
        body = {"model": "eye", "max_output_tokens": 1}
        body["input"] = [user("Go", *part[:1]), call, result]
        return server.post(RESPONSES, body).expect()["usage"]["input_tokens"]

    def counted(part):
        return messages(part, f"{MESSAGES}/count_tokens")

    large = noise(3, (320, 384))
    routes = {chat: chat_part, messages: media.messages_block, responses: media.responses_part}
    for count, part in (routes | {counted: media.messages_block}).items():
        small = count([part(PICTURE), part(PICTURE)])
        assert count([part(large), part(PICTURE)]) == small + CELLS
        assert count([part(PICTURE), part(large)]) == small + CELLS


def test_a_picture_is_reused_by_its_content_across_a_swap(roomd, folder):
    server = roomd(folder)
    opening = "1" * 300
    first = ask(server, user(opening, chat_part(PICTURE), "What?" * 10))
    turns = [user(opening, chat_part(PICTURE), "What?" * 10), OK, user("And?")]
    second = ask(server, *turns)
    assert cached(first) == 0
    assert cached(second) > 300 + CELLS
    assert cached(ask(server, user(opening, chat_part(PICTURE), "Where?"))) > 300 + CELLS

    server.post("/models/eye/unload").expect()
    restored = ask(server, *turns)
    assert cached(restored) > 300 + CELLS
    assert scores(restored) == like(second)

    almost = PICTURE.copy()
    almost.putpixel((0, 0), (1, 2, 3))
    assert cached(ask(server, user(opening, chat_part(almost), "What?" * 10))) < 300 + CELLS


@pytest.mark.parametrize(
    ("kind", "projector"), [("dense", media.whole), ("swa", media.whole), ("hybrid", media.grid)]
)
def test_another_question_after_a_swap_reuses_a_picture_with_little_text(
    roomd, tmp_path, kind, projector
):
    server = roomd(write_pair(tmp_path, kind, projector))
    picture = chat_part(noise(1, (320, 320)))
    assert length(ask(server, user(picture, "What is this? " * 4))) < 250
    server.post("/models/eye/unload").expect()
    assert cached(ask(server, user(picture, "How?"))) >= 64


def test_requests_that_run_together_each_see_their_own(roomd, folder):
    pictures = [noise(seed, (256, 256 + 32 * seed)) for seed in range(4)]
    turns = [
        user(chat_part(a), "or", chat_part(b))
        for a, b in zip(pictures, pictures[::-1], strict=True)
    ]
    alone = roomd(folder, parallel=1)
    together = roomd(folder, batch_size=32, ubatch_size=32)
    with ThreadPoolExecutor(len(turns)) as pool:
        answers = list(pool.map(lambda turn: ask(together, turn, n=2), turns))
    for turn, answer in zip(turns, answers, strict=True):
        assert scores(answer) == like(ask(alone, turn))


def test_a_head_drafts_after_a_picture_and_changes_no_answer(roomd, tmp_path):
    write_model(tmp_path / "eye.gguf", kind="hybrid", layers=8, mtp=1, ascii=True)
    media.write_projector(tmp_path / "mmproj-F16.gguf")
    drafting, plain = roomd(tmp_path, **EXACT), roomd(tmp_path, speculation="off", **EXACT)
    for seed in range(20):  # whether it drafts depends on timing too
        turn = user(chat_part(noise(seed)), "What?")
        fields = NOISY | {"seed": seed, "max_tokens": 60, "logprobs": False, "top_logprobs": 0}
        answer = ask(drafting, turn, **fields)
        assert answer["choices"] == ask(plain, turn, **fields)["choices"]
        if answer["timings"].get("draft_n_accepted", 0) >= 5:
            return
        drafting.post("/models/eye/unload").expect()
    pytest.fail("no draft was accepted")


def test_formats_turns_and_transparency(server):
    flat = PICTURE.quantize(64).convert("RGB")
    expected = like(look(server, flat), 1e-3)
    assert scores(look(server, PICTURE)) != expected
    frames = {"save_all": True, "append_images": [noise(5)]}
    files = [saved(flat, "GIF", **frames), saved(flat, "WEBP", lossless=True)]
    files += [saved(flat.quantize(64)), saved(flat, "WEBP", lossless=True, **frames)]
    for file in files:
        assert scores(look(server, file)) == expected

    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    lying = flat.transpose(Image.Transpose.ROTATE_90)
    assert scores(look(server, saved(lying, "WEBP", lossless=True, exif=exif))) == expected
    assert scores(look(server, saved(lying, exif=exif))) == expected
    photo = saved(lying, "JPEG", exif=exif, subsampling=0, progressive=True)
    upright = Image.open(io.BytesIO(photo)).transpose(Image.Transpose.ROTATE_270)
    assert scores(look(server, photo)) == like(look(server, upright))

    clear, white = flat.convert("RGBA"), flat.copy()
    clear.paste((0, 0, 0, 0), (0, 0, 160, 192))
    white.paste("white", (0, 0, 160, 192))
    keyed = flat.copy()
    keyed.paste((1, 2, 3), (0, 0, 160, 192))
    files = [saved(clear), saved(clear, "WEBP", lossless=True)]
    for file in [*files, saved(keyed, transparency=(1, 2, 3))]:
        assert scores(look(server, file)) == like(look(server, white), 1e-3)


@pytest.mark.unsanitized
def test_a_pictures_text_is_not_unpacked(roomd, folder):
    server = roomd(folder, max_image_pixels=100_000, max_image_tokens=256)
    plain = look(server, PICTURE)
    before_bytes = peak_bytes(room.model(server, "eye")["pid"])
    packed, file = zlib.compress(b"a" * 7 * MIB), saved(PICTURE)
    texts = b"".join(png_chunk(b"zTXt%d\0\0" % number + packed) for number in range(30))
    assert scores(look(server, file[:33] + texts + file[33:])) == like(plain)
    assert peak_bytes(room.model(server, "eye")["pid"]) < before_bytes + 16 * MIB


def png_chunk(tagged):
    return struct.pack(">I", len(tagged) - 4) + tagged + struct.pack(">I", zlib.crc32(tagged))


def claiming(width, height):
    """A PNG whose header alone is sound, so that it is only refused for its size unread."""
    file = saved(PICTURE)
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:8] + png_chunk(header) + file[33:]


UNUSABLE = {
    "URL": ("https://example.invalid/a.png", "fetches nothing"),
    "base64": ("data:image/png;base64,@@", "not valid base64"),
    "TIFF": (saved(PICTURE, "TIFF"), "not PNG, JPEG, WebP or GIF"),
    "cut": (saved(PICTURE)[:5000], "damaged"),
    "pixels": (claiming(8000, 8000), "8000 x 8000 pixels, and `max_image_pixels` is 1000000"),
    "thin": (claiming(60000, 1), "long and thin"),
}


@pytest.mark.parametrize(("picture", "reason"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_picture_is_refused_once_and_then_a_note(server, picture, reason):
    turn = user("See", chat_part(picture))
    error = send(server, turn, stream=True).expect(400)["error"]
    assert error["param"] == "messages[0].content[1]"
    assert reason in error["message"]
    noted = length(ask(server, turn, user("Go on")))
    assert noted > length(ask(server, user("See"), user("Go on"))) + 20


def test_pictures_past_the_context_are_refused_unread(server):
    error = send(
        server, user(*[chat_part(Image.new("RGB", (512, 512)))] * 33, chat_part(claiming(500, 500)))
    )
    assert error.expect(400)["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("path", "name", "part"),
    [
        (CHAT, "messages", chat_part),
        (MESSAGES, "messages", media.messages_block),
        (RESPONSES, "input", media.responses_part),
    ],
)
def test_a_text_model_refuses_only_the_newest_picture(server, path, name, part):
    def post(*turns):
        limits = {"max_tokens": 1, "max_output_tokens": 1}
        return server.post(path, {"model": "tiny", name: list(turns)} | limits)

    def tokens(*turns):
        usage = post(*turns).expect()["usage"]
        given = usage.get("prompt_tokens") or usage["input_tokens"]
        return given + usage.get("cache_read_input_tokens", 0)

    seen, noted = user(part(PICTURE)), user("[Image left out: this model reads only text]")
    message = post(user("Hi"), OK, seen).expect(400)["error"]["message"]
    assert f"'{name}[2].content[0]'" in message
    assert "mmproj" in message
    assert tokens(seen, OK, user("Hi")) == tokens(noted, OK, user("Hi"))
    assert tokens(seen, user("Hi")) == tokens(noted, user("Hi"))


def sees(server, name):
    return send(server, user(chat_part(PICTURE)), model=name).status == 200


def test_the_model_list_says_what_each_reads(server):
    reads = {each["id"]: each["input_modalities"] for each in server.get("/v1/models").json["data"]}
    assert (reads["eye"], reads["tiny"]) == (["text", "image"], ["text"])


def test_which_projector_a_model_gets(roomd, folder, tmp_path):
    def place(*names, width=media.TINY_WIDTH):
        for name in names:
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if "mmproj" in name:
                media.write_projector(path, output=width)
            else:
                shutil.copy(folder / "eye.gguf", path)

    place("flat/Eye-2B-Q4_K_M.gguf", "flat/other-Q4_K_M.gguf", "flat/Eye-2B.mmproj-Q8_0.gguf")
    place("repo/UD-Q4_K_XL/deep-UD-Q4_K_XL.gguf", "repo/mmproj-BF16.gguf")
    place(
        "wide/narrow.gguf", "wide/named.gguf", "off/off.gguf", "off/mmproj.gguf", "late/late.gguf"
    )
    place("repo/deep-Q8_0.gguf", "under/a_b_Q4_K_M.gguf", "under/mmproj_a_b_f16.gguf")
    place(
        "two/one.gguf", "two/coder.gguf", "two/mmproj-F16.gguf", "cut/cut.gguf", "cut/mmproj.gguf"
    )
    os.truncate(tmp_path / "cut/mmproj.gguf", 5000)
    place("unstated/unstated.gguf", "unstated/mmproj-F16.gguf")
    unstated, key = tmp_path / "unstated/mmproj-F16.gguf", b"projection_dim\4\0\0\0"
    unstated.write_bytes(unstated.read_bytes().replace(key + b"\x40", key + b"\0"))
    (tmp_path / "linked.gguf").symlink_to(folder / "eye.gguf")
    place("wide/mmproj-model-f16.gguf", width=128)
    config = f"[model off]\nmmproj = None\n[model named]\nmmproj = {tmp_path}/repo/mmproj-BF16.gguf"
    server = roomd(tmp_path, config=config, context=256)
    names = ["Eye-2B-Q4_K_M", "deep-UD-Q4_K_XL", "named", "a_b_Q4_K_M", "unstated", "linked"]
    others = ["other-Q4_K_M", "narrow", "off", "late", "one", "coder", "cut"]
    assert [name for name in names + others if sees(server, name)] == names
    assert "so neither gets it" in server.log
    assert "'cut.gguf' is served without this projector" in server.log
    place("late/mmproj-F16.gguf")
    assert sees(server, "late")


def test_a_projector_that_libmtmd_lacks_leaves_a_text_model(roomd, folder, tmp_path):
    shutil.copy(folder / "eye.gguf", tmp_path)
    media.write_projector(tmp_path / "mmproj-F16.gguf", named="of_next_year")
    server = roomd(tmp_path)
    assert "mmproj-F16" in send(server, user(chat_part(PICTURE))).expect(422)["error"]["message"]
    ask(server, user(chat_part(PICTURE)), OK, user("Hi"))
    server.wait_for_log("it will read only text")


def test_a_projector_without_room_leaves_text_and_loads_once_it_has_room(roomd, folder):
    whole_bytes = room.plan(roomd(folder), "eye")["required_bytes"]
    server = roomd(folder, memory_limit=whole_bytes + MIB)
    lease = room.lease(server, host=200 * MIB).expect(201)
    assert room.refusal(send(server, user(chat_part(PICTURE))))["required_bytes"] == whole_bytes
    ask(server, user("Hi"))
    room.refusal(send(server, user(chat_part(PICTURE))))
    assert room.loaded(server) == {"eye"}
    assert "projector has no room" in room.plan(server, "eye")["shape"]["reason"]
    server.request("DELETE", f"/leases/{lease['id']}")
    look(server, PICTURE)
    assert room.model(server, "eye")["required_bytes"] == whole_bytes


def test_text_evicts_nothing_for_a_projector_and_an_idle_model_gives_its_own_up(
    roomd, folder, tiny_model
):
    whole_bytes = room.plan(roomd(folder), "eye")["required_bytes"]
    server = roomd(
        folder, tiny_model, memory_limit=whole_bytes + MIB, config="[model eye]\npinned = on"
    )
    look(server, PICTURE)
    ask(server, user("Hi"), model="tiny")
    ask(server, user("Hi"))
    assert room.loaded(server) == {"eye", "tiny"}
    server.post("/models/eye/unload").expect()
    ask(server, user("Hi"))
    assert room.loaded(server) == {"eye", "tiny"}
    look(server, PICTURE)
    assert room.loaded(server) == {"eye"}


def test_a_conversation_goes_on_where_its_old_picture_can_never_have_room(roomd, folder):
    server = roomd(folder, memory_limit="500MiB")
    asked = user(chat_part(PICTURE))
    assert "with its projector" in room.refusal(send(server, asked))["message"]
    ask(server, asked, OK, user("Go on"))


@pytest.mark.unsanitized
@pytest.mark.slow
@pytest.mark.parametrize(("attention", "tokens"), [("on", 4096), ("off", 2304)])
def test_the_peak_at_the_limits_stays_under_the_plan(roomd, folder, attention, tokens):
    side = 3400
    limits = {"max_image_pixels": side * side, "max_image_tokens": tokens}
    server = roomd(folder, flash_attention=attention, **limits)
    text_only = roomd(folder, flash_attention=attention, mmproj="none")
    ask(text_only, user("1" * tokens))
    exif = Image.Exif()
    exif[0x0112] = 6
    picture = noise(1, (64, 64)).resize((side, side))
    for kind, options in {
        "JPEG": {"progressive": True, "subsampling": 0},
        "WEBP": {"lossless": True, "method": 0},
        "PNG": {"compress_level": 1},
    }.items():
        assert length(look(server, saved(picture, kind, exif=exif, **options))) > tokens
    peaks = [peak_bytes(room.model(each, "eye")["pid"]) for each in (server, text_only)]
    plans = [room.plan(each, "eye")["required_bytes"] for each in (server, text_only)]
    assert peaks[0] < plans[0]
    assert peaks[0] - peaks[1] < plans[0] - plans[1]
