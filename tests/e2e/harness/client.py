"""A plain HTTP client that hides nothing: no retries, and no exception for an error status."""

import http.client
import json
import socket
from dataclasses import dataclass
from functools import cached_property

from .programs import DEADLINE_S


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage  # names match in any case; a missing one is None
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @cached_property
    def json(self):
        return json.loads(self.text)

    def expect(self, status=200):
        """Asserts the status, and returns the JSON body."""
        assert self.status == status, f"status {self.status}, not {status}: {self.body[:2000]!r}"
        return self.json


@dataclass
class Event:
    """One server-sent event. A heartbeat has only a comment."""

    name: str | None = None
    data: str | None = None
    comment: str | None = None

    @cached_property
    def json(self):
        return json.loads(self.data)


class Stream:
    """A request that has been sent. Iterate over it for Events; close it to leave at any stage."""

    def __init__(self, connection):
        self.connection = connection
        self._response = None

    @property  # Python 3.11's cached_property would make all threads wait for one answer
    def response(self):
        self._response = self._response or self.connection.getresponse()
        return self._response

    @property
    def status(self):
        return self.response.status

    @property
    def headers(self):
        return self.response.headers

    def read(self):
        """The rest of the answer, as a Response."""
        with self:
            return Response(self.status, self.headers, self.response.read())

    def __iter__(self):
        assert self.status == 200, f"status {self.status}: {self.response.read()[:2000]!r}"
        return self

    def __next__(self):
        fields = {}
        while line := self.response.readline().decode():
            if line := line.rstrip("\r\n"):
                name, _, value = line.partition(":")
                fields.setdefault(name, []).append(value.removeprefix(" "))
            elif fields:
                joined = {name: "\n".join(values) for name, values in fields.items()}
                return Event(joined.get("event"), joined.get("data"), joined.get(""))
        self.close()
        assert not fields, f"the stream ended inside an event: {fields}"
        raise StopIteration

    def chunks(self):
        """The JSON of every remaining event, without heartbeats and the closing [DONE]."""
        return [event.json for event in self if event.data not in (None, "[DONE]")]

    def close(self):
        if self._response:
            self.response.close()
        self.connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Client:
    """Each request has its own connection, so threads may share a Client."""

    def __init__(self, port):
        self.port = port

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def connect(self):
        """A raw socket to the server."""
        return socket.create_connection(("127.0.0.1", self.port), timeout=DEADLINE_S)

    def send(self, method, path, body=None, headers=None, timeout_s=DEADLINE_S):
        """Sends without waiting for the answer. Bytes go as they are, and anything else as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        content = {} if body is None else {"Content-Type": "application/json"}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout_s)
        connection.request(method, path, body, content | (headers or {}))
        return Stream(connection)

    def request(self, method, path, body=None, **options):
        return self.send(method, path, body, **options).read()

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def stream(self, path, body, **options):
        """Posts `body` with "stream": true."""
        return self.send("POST", path, body | {"stream": True}, **options)

    @cached_property
    def openai(self):
        from openai import OpenAI

        return OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0, timeout=DEADLINE_S)

    @cached_property
    def anthropic(self):
        from anthropic import Anthropic

        return Anthropic(base_url=self.url, api_key="none", max_retries=0, timeout=DEADLINE_S)

    @cached_property
    def ollama(self):
        import ollama

        return ollama.Client(self.url, timeout=DEADLINE_S)
