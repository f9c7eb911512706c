"""A mock of Hugging Face on loopback. As the real one does, it redirects downloads elsewhere."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from .programs import DEADLINE_S

REPOSITORY = "acme/tiny-GGUF"
COMMIT = "c0ffee" * 6 + "0123"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def begin(self, status, length=0, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": length}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def do_GET(self):
        with contextlib.suppress(ConnectionError):
            self.server.answer(self)


class Hub(contextlib.ExitStack):
    """`files` maps a path to its content. `mishaps` maps one to what its next downloads meet: a
    status, "cut", "slow" or "hold" half-way, "no range", "limited", or other bytes to send."""

    def __init__(self):
        super().__init__()
        self.files, self.mishaps, self.listed = {}, {}, {}
        self.token = None
        self.downloads = []  # (path, offset)
        self.storage_headers = []
        self.release = threading.Event()
        self.url = self.serve(self.answer_hub)
        self.storage_url = self.serve(self.answer_storage)
        self.callback(self.release.set)

    def serve(self, answer):
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def describe(self, path, content):
        stored = {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
        return {"rfilename": path, "size": len(content), "lfs": stored | self.listed.get(path, {})}

    def answer_hub(self, request):
        prefix = f"/{REPOSITORY}/resolve/{COMMIT}/"
        if request.path == f"/api/models/{REPOSITORY}?blobs=true":
            siblings = [self.describe(*file) for file in self.files.items()]
            body = json.dumps({"sha": COMMIT, "siblings": siblings}).encode()
            request.begin(200, len(body))
            request.wfile.write(body)
        elif not request.path.startswith(prefix):
            request.begin(401, X_Error_Code="RepoNotFound")
        elif self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            request.begin(401, X_Error_Code="GatedRepo")
        else:
            path = unquote(request.path.removeprefix(prefix))
            request.begin(302, Location=f"{self.storage_url}/{quote(path)}")

    def answer_storage(self, request):
        path = unquote(request.path[1:])
        offset = int(request.headers.get("Range", "0").strip("bytes=-"))
        self.downloads.append((path, offset))
        self.storage_headers.append(str(request.headers))
        mishap = self.mishaps[path].pop(0) if self.mishaps.get(path) else None
        if mishap == "limited":
            request.begin(429, RateLimit='"resolvers";r=0;t=2')
            return
        if isinstance(mishap, int):
            request.begin(mishap, 4)
            request.wfile.write(b"oops")
            return
        content = mishap if isinstance(mishap, bytes) else self.files[path]
        if offset and mishap != "no range":
            span = f"bytes {offset}-{len(content) - 1}/{len(content)}"
            content = content[offset:]
            request.begin(206, len(content), Content_Range=span)
        else:
            request.begin(200, len(content))
        half = len(content) // 2
        request.wfile.write(content[:half])
        if mishap in ("hold", "slow"):
            self.release.wait(DEADLINE_S if mishap == "hold" else 1)
        if mishap != "cut":
            request.wfile.write(content[half:])
