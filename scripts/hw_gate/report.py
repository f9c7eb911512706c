"""The report, as Markdown that is fit to paste into a public bug report."""

import contextlib
import datetime
import getpass
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from .gate import ROOT, Gate

PASSED, FAILED, SKIPPED = "passed", "FAILED", "SKIPPED"

SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW", re.IGNORECASE)
SECRET_MIN_LENGTH = 6
# Folders outside the system's own may be named after a person.
PRIVATE_FOLDERS = re.compile(
    r"(?<![\w.>/])/(?!(?:dev|sys|proc|usr|lib|opt/rocm|v1|models)\b)(?:[^\s/'\"]+/)+"
)
GPU_PARAMETER = re.compile(r"(?:amdgpu|ttm|amdttm)\.\S+|(?:kho|cma|amd_iommu|iommu)=\S+")
GPU_VARIABLE = re.compile(r"GGML_|HSA_|HIP_|ROCR_|ROCBLAS_|RADV_|GPU_MAX|KFD_|LD_PRELOAD$")


@dataclass
class Result:
    phase: str
    status: str
    text: str
    seconds: float = 0

    def __str__(self) -> str:
        text = self.text.strip().replace("\n", "\n" + " " * 34)
        return f"{self.status:<8}{self.phase:<18}{self.seconds:>4.0f} s  {text}"


def scrub(text: str, gate: Gate) -> str:
    for name, value in os.environ.items():
        if SECRET_NAME.search(name) and len(value) >= SECRET_MIN_LENGTH:
            text = text.replace(value, "<secret>")
    folders = {gate.folder: "<temporary>", ROOT: "<roomd>", Path.home(): "<home>"}
    for folder, name in ((gate.build, "<build>"), (gate.model and gate.model.parent, "<models>")):
        if folder:
            folders[folder] = name
    for folder in sorted(folders, key=lambda path: -len(path.parts)):
        if folder.parent != folder:
            text = re.sub(rf"(?<![\w.>/]){re.escape(str(folder))}(?![\w-])", folders[folder], text)
    text = PRIVATE_FOLDERS.sub("<folder>/", text)
    names = {"<host>": platform.node()}
    with contextlib.suppress(KeyError, OSError):
        names["<user>"] = os.environ.get("SUDO_USER") or getpass.getuser()
    for stand_in, name in names.items():
        if name not in ("", "root", "roomd", "localhost"):
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", stand_in, text)
    return text


def read(path: str) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""


def first(pattern: str, text: str) -> str:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else "unknown"


def shown(name: str, value: object) -> str:
    """A value is shown only if it is a plain word or number."""
    return f"{name}={value}" if re.fullmatch(r"[\w.:,]{0,16}", str(value)) else name


def facts(gate: Gate) -> dict[str, object]:
    versions = gate.checkup.get("versions", {})
    variables = (shown(*pair) for pair in sorted(os.environ.items()) if GPU_VARIABLE.match(pair[0]))
    model = gate.model
    return {
        "date": datetime.date.today(),
        "backend": gate.device and f"{gate.device['backend']}: {gate.device['reason']}",
        "device": gate.device
        and f"{gate.device['name']} {gate.device['architecture'] or ''}".strip(),
        **{name: versions.get(name) for name in ("libllama", "ggml", "rocm")},
        "system": first(r'^PRETTY_NAME="?([^"\n]*)', read("/etc/os-release")),
        "kernel": " ".join([platform.release(), *GPU_PARAMETER.findall(read("/proc/cmdline"))]),
        "cpu": first(r"^model name\s*: (.*)", read("/proc/cpuinfo"))
        + f", {os.cpu_count()} threads",
        "model": model and model.is_file() and f"{model.name}, {model.stat().st_size >> 20} MiB",
        "settings": " ".join(shown(*pair) for pair in gate.settings.items()),
        "variables": " ".join(variables),
    }


def findings(gate: Gate) -> list[str]:
    """The doctor's view of the host. Its folders and its record are the gate's own."""
    return [
        f"{finding['status']:<8}{finding['check']:<16}{finding['message']}"
        for finding in gate.checkup.get("findings", [])
        if finding["check"] not in ("models", "validated", "engine")
    ]


def render(gate: Gate, results: list[Result], verdict: str) -> str:
    sections = {
        "Machine": [f"{name:<10}{value}" for name, value in facts(gate).items() if value],
        "Phases": [str(result) for result in results],
        "roomctl doctor": findings(gate),
    }
    text = f"## roomd hardware gate: {verdict}\n"
    for title, lines in sections.items():
        if lines:
            body = "\n".join(lines).replace("```", "'''")
            text += f"\n### {title}\n\n```text\n{body}\n```\n"
    return scrub(text, gate)
