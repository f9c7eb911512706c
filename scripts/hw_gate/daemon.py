"""A private roomd on loopback that serves one model, and the requests that the phases make."""

import http.client
import json
import re
import subprocess
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MODEL = "gate"
START_S = 180
ANSWER_S = 3600  # a large model's long prompt, on the CPU
STOP_S = 60


class Failed(Exception):
    """The phase found a fault."""


class NoRoom(Failed):
    """The phase could not run, for lack of memory."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


def write_config(path: Path, settings: dict[str, object], model: Path) -> None:
    lines = [f"{name} = {value}" for name, value in settings.items()]
    path.write_text("\n".join(["[roomd]", *lines, f"[model {MODEL}]", f'path = "{model}"', ""]))


class Daemon:
    """Runs from its creation to `stop`, or to the end of a `with`."""

    def __init__(self, program: Path, config: Path) -> None:
        log = config.with_suffix(".log")
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [program, "--config", config],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            self.port = self._await_port(log)
        except BaseException:
            self.stop()
            raise

    def _await_port(self, log: Path) -> int:
        deadline = time.monotonic() + START_S
        while True:
            ended = self.process.poll() is not None
            text = log.read_text(errors="replace")
            if found := re.search(r"listening on http://\S+:(\d+)\D", text):
                return int(found[1])
            require(not ended, "roomd does not start: " + text.strip().rpartition("\n")[2])
            require(time.monotonic() < deadline, f"roomd did not start in {START_S} s")
            time.sleep(0.02)

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(STOP_S)
        except subprocess.TimeoutExpired:
            self.process.kill()

    def __enter__(self) -> "Daemon":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def send(self, path: str, body: Json | None = None) -> tuple[int, Json]:
        """A GET, or with a body a POST. Returns the status and the answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=ANSWER_S)
        try:
            if body is None:
                connection.request("GET", path)
            else:
                connection.request(
                    "POST", path, json.dumps(body), {"Content-Type": "application/json"}
                )
            response = connection.getresponse()
            return response.status, json.load(response)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Failed(f"{path} got no answer: {error}") from error
        finally:
            connection.close()

    def call(self, path: str, body: Json | None = None) -> Json:
        status, answer = self.send(path, body)
        if status == 200:
            return answer
        error = answer["error"]
        if error.get("code") == "no_room" or error["message"].startswith("no room"):
            raise NoRoom(error["message"])
        raise Failed(f"{path} answered {status}: {error['message']}")

    def complete(self, prompt: str, max_tokens: int, **fields: object) -> Json:
        body = {"model": MODEL, "prompt": prompt, "max_tokens": max_tokens, "temperature": 0}
        return self.call("/v1/completions", body | fields)

    def text(self, prompt: str, max_tokens: int) -> str:
        return str(self.complete(prompt, max_tokens)["choices"][0]["text"])

    def count_tokens(self, text: str) -> int:
        def as_message(content: str) -> int:
            body = {"model": MODEL, "messages": [{"role": "user", "content": content}]}
            return int(self.call("/v1/messages/count_tokens", body)["input_tokens"])

        return as_message(text) - as_message(".") + 1

    def load(self) -> Json:
        return self.call(f"/models/{MODEL}/load", {})

    def unload(self) -> None:
        self.call(f"/models/{MODEL}/unload", {})

    def plan(self) -> Json:
        return self.call(f"/models/{MODEL}/plan")

    def budget(self) -> Json:
        return self.call("/budget")
