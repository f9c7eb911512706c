"""roomctl chat: against a real daemon, and against a scripted one that shows what it is sent."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import run
from harness.programs import DEADLINE_S
from harness.roomctl import ROOMCTL, Terminal


def piece(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


class Scripted(BaseHTTPRequestHandler):
    """Sends the events that the test queues, each in two writes or as bytes, until a None."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        if not body:
            self.wfile.write(b'{"id": "m"}')
            return
        events = queue.Queue()
        self.server.calls.put((json.loads(body)["messages"], events))
        while event := events.get(timeout=DEADLINE_S):
            if isinstance(event, bytes):
                self.wfile.write(event)
                continue
            data = f": heartbeat\n\ndata: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
            self.wfile.write(data[:40])
            self.wfile.write(data[40:])

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.calls = queue.Queue()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("ROOMD_URL", f"127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def answer(server, *events):
    """Answers the next request, and returns the texts of its messages."""
    messages, script = server.calls.get(timeout=DEADLINE_S)
    for event in (*events, None):
        script.put(event)
    return [message["content"] for message in messages]


def chat(server, *words, text="", code=0):
    result = run([ROOMCTL, "--url", server.url, "chat", *words], input=text, check=False)
    assert result.returncode == code, result.stderr
    return result


def test_one_answer_is_the_apis(roomd, make_model):
    server = roomd(make_model("m", ascii=True), temperature=0, max_tokens=12)
    messages = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "a file\n\nWhat is it?"},
    ]
    expected = server.post("/v1/chat/completions", {"model": "m", "messages": messages}).expect()
    result = chat(server, "m", "What", "is it?", "--system", "Be brief", text="\ufeffa file")
    assert result.stdout.rstrip("\n") == expected["choices"][0]["message"]["content"].rstrip("\n")
    assert "cut short" in result.stderr


def test_refusals(roomd, tiny_model):
    server = roomd(tiny_model, memory_limit="1MiB")
    assert chat(server, "tiny", "Hi", code=75).stdout == ""
    assert "nothing" in chat(server, "nothing", "Hi", code=69).stderr
    assert "there is no message" in chat(server, "tiny", text=" \n", code=2).stderr
    assert "needs a model" in chat(server, code=2).stderr
    with Terminal(["--url", server.url, "chat", "tiny"]) as terminal:
        assert terminal.process.wait(DEADLINE_S) == 75


def test_a_conversation_streams_and_keeps_its_history(scripted):
    with Terminal(["chat", "m", "--system", "S"]) as terminal:
        terminal.prompt()
        terminal.type("héllo\r")
        _, script = scripted.calls.get(timeout=DEADLINE_S)
        script.put(piece(reasoning_content="hmm"))
        terminal.until("\033[2mhmm")
        script.put(piece(content="one\033]0;title\a"))
        terminal.until("one]0;title")
        script.put(piece("stop"))
        script.put(None)

        terminal.prompt()
        terminal.type("\033[A again\r")
        sent = answer(scripted, piece("stop", content="two"))
        assert sent == ["S", "héllo", "one\033]0;title\a", "héllo again"]

        terminal.prompt()
        terminal.type("/clear\r")
        terminal.prompt()
        terminal.type('"""a\r')
        terminal.prompt("... ")
        terminal.type('\tb"""\r')
        assert answer(scripted, piece("stop", content="three")) == ["S", "a\n\tb"]
        terminal.prompt()
        terminal.type("\x04")
        assert terminal.process.wait(DEADLINE_S) == 0


def test_a_nul_byte_does_not_hide_the_events_after_it(scripted):
    events = (scripted, b": \0\n\n", piece("stop", content="Hi"))
    answering = threading.Thread(target=answer, args=events)
    answering.start()
    result = run([ROOMCTL, "chat", "m", "Hello"], input="")
    answering.join()
    assert result.stdout == "Hi\n"


def test_a_conversation_outlasts_ctrl_c_and_failures(scripted):
    with Terminal(["chat", "m"]) as terminal:
        terminal.prompt()
        terminal.type("first\r")
        _, script = scripted.calls.get(timeout=DEADLINE_S)
        script.put(piece(content="half"))
        terminal.until("half")
        terminal.type("\x03")
        terminal.prompt()
        script.put(None)

        terminal.type("never sent")
        terminal.prompt("never sent")
        terminal.type("\x03")
        terminal.prompt()
        terminal.type("fails\r")
        answer(scripted, {"error": {"message": "the engine died"}})
        assert "the engine died" in terminal.prompt()
        terminal.type("last\r")
        assert answer(scripted, piece(content="cut")) == ["first", "half", "last"]
        assert "the answer broke off" in terminal.prompt()
        terminal.type("/bye\r")
        assert terminal.process.wait(DEADLINE_S) == 0
