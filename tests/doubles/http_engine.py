"""A scripted external engine: `http_engine.py PORT [WORD]...`.

The request's body says what to do. Words: `hold=MIB` (held by a double-forked child in a session
of its own, which ignores SIGTERM), `gate=FILE` (not ready until it exists).
"""

import json
import os
import signal
import socketserver
import sys
import time
from http.server import BaseHTTPRequestHandler

WORDS = dict(word.partition("=")[::2] for word in sys.argv[2:])
STATE = {"sent_bytes": 0, "waits": 0, "hangups": 0}


def hide_child(size_bytes):
    ready, tell = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            STATE["held"] = b"x" * size_bytes
            os.write(tell, b"%d" % os.getpid())
            time.sleep(600)
        os._exit(0)
    STATE["child"] = int(os.read(ready, 16))
    os.wait()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def start(self, status, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close, X-Hop")
        self.send_header("X-Hop", "1")
        self.send_header("X-Engine", "double")
        self.end_headers()

    def put(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def reply(self, status, value):
        self.start(status, "application/json")
        self.put(json.dumps(value).encode())
        self.put(b"")

    def do_GET(self):
        self.reply(200 if os.path.exists(WORDS.get("gate", "/")) else 503, {})

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        order = json.loads(raw) if raw.startswith(b"{") else {}
        try:
            self.obey(order, raw)
        except ConnectionError:
            STATE["hangups"] += 1

    def obey(self, order, raw):
        if "send" in order:
            self.start(200, order.get("type", "text/event-stream"))
            self.put(order["send"].encode())
        while order.get("then") == "flood":
            self.put(b"data: %s\n\n" % (b"0" * 8184))
            STATE["sent_bytes"] += 8192
        if order.get("then") == "wait":
            STATE["waits"] += 1
            self.rfile.read(1)
            STATE["hangups"] += 1
        elif order.get("then") == "exit":
            print(order.get("say", ""), file=sys.stderr, flush=True)
            os._exit(3)
        elif order.get("then") == "drop":
            self.close_connection = True
        elif "send" in order:
            self.put(b"")
        else:
            seen = {"path": self.path, "body": raw.decode("latin-1"), "words": sys.argv[2:]}
            seen["headers"] = {name.lower(): value for name, value in self.headers.items()}
            seen["environment"] = dict(os.environ)
            self.reply(order.get("status", 200), order.get("reply") or seen | STATE)


if "hold" in WORDS:
    hide_child(int(WORDS["hold"]) << 20)
socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
