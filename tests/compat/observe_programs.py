"""Observes roomd's and roomctl's commands, flags, exit codes and JSON."""

import json
import re
import socket

from compat import facts
from compat.observe_http import start
from harness import BUILD, run
from harness.hub import Hub


def setting_names():
    """As the file spells them."""
    groups = run([BUILD / "roomd", "--help"]).stdout.partition("\nThe daemon")[2]
    return {name.replace("-", "_") for name in re.findall(r"^  (?:--)?([a-z][\w-]*)", groups, re.M)}


def exit_code(*command, **options):
    return {f"exit {run(command, check=False, **options).returncode}"}


def roomd(folder, taken_port):
    program = BUILD / "roomd"
    text = run([program, "--help"]).stdout
    yield "roomd's flags", set(re.findall(r"^  (--[\w-]+)", text, flags=re.MULTILINE))
    yield "roomd's settings", setting_names()
    choices = {
        f"{flag} {choice}"
        for flag, listed in re.findall(r"^  (--[\w-]+) (\w+(?:, \w+)+)", text, flags=re.MULTILINE)
        for choice in listed.split(", ")
    }
    check = (program, "--check-config")
    accepted = {each for each in choices if exit_code(*check, *each.split()) == {"exit 0"}}
    yield "roomd's choices", accepted

    for flags in ("--version", "-h", "--check-config", "--unknown", "--context many"):
        yield f"roomd {flags}", exit_code(program, *flags.split())
    own = (program, "--models", folder, "--state-dir", folder / "state", "--backend", "cpu")
    yield "roomd on a taken port", exit_code(*own, "--listen", taken_port)
    yield (
        "roomd without its engine",
        exit_code(*own, "--listen", 0, "--engine-program", folder / "x"),
    )


def roomctl_flags():
    program = BUILD / "roomctl"
    commands = run([program, "--help"]).stdout.partition("Commands:\n")[2].partition("\n\n")[0]
    for command in re.findall(r"^  (\w+)", commands, flags=re.MULTILINE):
        text = run([program, command, "--help"]).stdout
        yield f"roomctl {command}'s flags", set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.M))


def roomctl(server, hub, closed_port):
    (server.folder / "keys").write_text("key\n")
    (server.folder / "doctor.conf").write_text("backend = cpu\n")
    env = {"ROOMD_URL": server.url, "HF_ENDPOINT": hub.url, "HF_TOKEN": "", "no_proxy": "*"}
    for line in (
        *("--version", "unknown", "status --unknown", "status --url CLOSED"),
        *("load tiny --json", "load huge --json", "load none --json", "load"),
        *("status --json --api-key-file keys", "models --json", "events --json"),
        *("plan tiny --context 1k --json", "plan huge --json"),
        *("unload tiny --json", "unload --all --json"),
        "run --device 1MiB --host 1MiB --wait 1s --name job --ttl 5s -- true",
        *("run --host 1MiB -- false", "run --host 1MiB -- ./none", "run --host 1MiB -- ./keys"),
        *("run --host 9GiB -- true", "run --host 1MiB --url CLOSED -- true", "run -- true"),
        *("pull acme/tiny-GGUF:Q8_0 --dir pulled", "pull acme/tiny-GGUF:Q2_K --dir pulled"),
        *("pull acme/tiny-GGUF --config doctor.conf", "pull acme/none --dir pulled"),
        "doctor --json --config doctor.conf --probe-root state",
    ):
        words = line.replace("CLOSED", f"127.0.0.1:{closed_port}").split()
        result = run([BUILD / "roomctl", *words], check=False, env=env, cwd=server.folder)
        found = facts.of_json(json.loads(result.stdout)) if "--json" in words else set()
        # The values of enumerations are held where the daemon gives them.
        found = {fact for fact in found if " = " not in fact}
        yield f"roomctl {line}", found | {f"exit {result.returncode}"}


def observe(folder):
    with start(folder) as server, Hub() as hub, socket.socket() as closed:
        hub.files["m-Q8_0.gguf"] = b"GGUF"
        closed.bind(("127.0.0.1", 0))
        return {
            "programs": dict(roomd(folder, server.port))
            | dict(roomctl_flags())
            | dict(roomctl(server, hub, closed.getsockname()[1]))
        }
