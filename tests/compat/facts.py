"""Turns answers into facts, and stores facts as text."""

import json
import re

TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}
# Programs match on these members' values.
ENUMERATIONS = {
    *("type", "object", "code", "role", "status", "state", "kind", "why", "for"),
    *("finish_reason", "stop_reason", "bound_by", "done_reason", "stop_type"),
}
HEADERS = ("Retry-After", "x-should-retry", "Allow", "WWW-Authenticate")
FREE_LABELS = ("model", "version", "le")


def of_json(value, path="", name=None):
    """A null says only that the member is there."""
    if isinstance(value, dict):
        members = (of_json(each, f"{path}.{key}", key) for key, each in value.items())
        return set().union(*members) or {f"{path}: object"}
    if isinstance(value, list):
        return {f"{path}: array"}.union(*(of_json(each, f"{path}[]") for each in value))
    if value is None:
        return {path}
    if isinstance(value, str) and name in ENUMERATIONS:
        return {f"{path}: string", f"{path} = {value}"}
    return {f"{path}: {TYPES[type(value)]}"}


def of_events(text):
    """An event's facts go under its name, since each name has its own members."""
    found = set()
    for name, data in re.findall(r"^(?:event: (.*)\n)?data: (.*)", text, flags=re.MULTILINE):
        found |= {data} if data == "[DONE]" else of_json(json.loads(data), f"<{name or 'data'}>")
    return found


def of_response(response):
    kind = response.headers.get_content_type()
    found = {f"status {response.status}"}
    found |= {f"header {name}" for name in HEADERS if name in response.headers}
    if not response.body:
        return found
    if kind == "application/json":
        found |= of_json(response.json)
    elif kind == "text/event-stream":
        found |= of_events(response.text)
    elif kind == "application/x-ndjson":
        found = found.union(*(of_json(json.loads(line)) for line in response.text.splitlines()))
    return found | {f"content {kind}"}


def of_metrics(text):
    found = {f"{name}: {kind}" for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", text, re.M)}
    for name, labels in re.findall(r"^(\w+)(\{.*\})? ", text, flags=re.MULTILINE):
        found.add(name)
        for label, value in re.findall(r'(\w+)="([^"]*)"', labels):
            found.add(f"{name} {label}" + ("" if label in FREE_LABELS else f" = {value}"))
    return found


def missing(recorded, observed):
    """The recorded facts that no longer hold."""
    lost = []
    for probe, facts in recorded.items():
        seen = observed.get(probe, set())
        # A member that was null, or an empty object, may have gained a value.
        paths = {fact[: end.start()] for fact in seen for end in re.finditer(r"[.:]", fact)}
        for fact in sorted(facts - seen):
            if not (fact.startswith((".", "<")) and fact.removesuffix(": object") in paths):
                lost.append(f"{probe}: {fact}")
    return lost


def write(path, probes):
    path.write_text(
        "".join(
            f"{probe}\n" + "".join(f"  {fact}\n" for fact in sorted(facts))
            for probe, facts in probes.items()
        )
    )


def read(path):
    sections = re.findall(r"^(\S.*)\n((?:  .*\n)*)", path.read_text(), flags=re.MULTILINE)
    return {probe: {line[2:] for line in lines.splitlines()} for probe, lines in sections}
