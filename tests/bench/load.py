"""Many streamed requests from one thread. While the clock runs it only stores what arrives, and it
parses afterwards, so that the client is never what limits a figure."""

import bisect
import http.client
import io
import itertools
import json
import selectors
import time
from dataclasses import dataclass, field

SILENCE_LIMIT_S = 600
FLOWING_EVENTS = 32  # until then, roomd holds long prompts back for an answer


@dataclass
class Answer:
    """Times are in seconds from the moment when the first request was sent."""

    raw: bytearray = field(default_factory=bytearray)
    arrivals: list = field(default_factory=list)  # (bytes so far, time)
    chunks: list = field(default_factory=list)

    def makefile(self, _mode):  # stands in for the socket that HTTPResponse reads
        return io.BytesIO(self.raw)

    def parse(self):
        response = http.client.HTTPResponse(self)
        response.begin()
        body = response.read()
        assert response.status == 200, f"status {response.status}: {body[:2000]!r}"
        lines = body.splitlines()
        self.chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
        assert "usage" in self.chunks[-1], f"the stream ended with {self.chunks[-1]}"

    @property
    def usage(self):
        return self.chunks[-1]["usage"]

    @property
    def first_event_s(self):
        return self.arrivals[bisect.bisect(self.arrivals, (self.raw.index(b"data: {") + 1,))][1]

    def gaps_s(self, from_s, to_s):
        """The silences that overlap a span of time."""
        times = [time_s for _, time_s in self.arrivals]
        return [b - a for a, b in itertools.pairwise(times) if b > from_s and a < to_s]

    @property
    def end_s(self):
        return self.arrivals[-1][1]


def encode(server, path, body):
    fields = {"model": "bench", "stream": True, "stream_options": {"include_usage": True}}
    content = json.dumps(fields | body).encode()
    head = (
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
    )
    return head.encode() + content


def stream_all(server, path, bodies, on_flowing=None):
    """Streams the requests at once. Returns their Answers, and this thread's share of a core.

    `on_flowing` is told the time, once, when every answer is under way."""
    requests = [(server.connect(), encode(server, path, body)) for body in bodies]
    answers = [Answer() for _ in bodies]
    with selectors.DefaultSelector() as selector:
        start_s, start_cpu_s = time.perf_counter(), time.thread_time()
        for (connection, request), answer in zip(requests, answers, strict=True):
            connection.sendall(request)
            selector.register(connection, selectors.EVENT_READ, answer)
        while selector.get_map():
            ready = selector.select(SILENCE_LIMIT_S)
            assert ready, f"the server sent nothing for {SILENCE_LIMIT_S} s"
            for key, _ in ready:
                if data := key.fileobj.recv(1 << 16):
                    key.data.raw += data
                    key.data.arrivals.append((len(key.data.raw), time.perf_counter() - start_s))
                else:
                    selector.unregister(key.fileobj).fileobj.close()
            if on_flowing and all(
                answer.raw.count(b"data: {") > FLOWING_EVENTS for answer in answers
            ):
                on_flowing(time.perf_counter() - start_s)
                on_flowing = None
        busy = (time.thread_time() - start_cpu_s) / (time.perf_counter() - start_s)
    for answer in answers:
        answer.parse()
    return answers, busy
