"""Checks a runtime on this machine, writes a report, and exits 0 if every phase passed, else 1."""

import argparse
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from . import answers, memory, record, report, runtime, speed
from .daemon import Failed, NoRoom
from .gate import FULL, QUICK, Gate
from .report import FAILED, PASSED, SKIPPED, Result

PHASES: dict[str, Callable[[Gate], str]] = {
    "build": runtime.build,
    "backend-ops": runtime.backend_ops,
    "known-answer": answers.known_answer,
    "needle": answers.needle,
    "divergence": answers.divergence,
    "four-clients": answers.four_clients,
    "placement": memory.placement,
    "plan-against-peak": memory.plan_against_peak,
    "memory-return": memory.memory_return,
    "refusal": memory.refusal,
    "speed": speed.speed,
}
INTERRUPTED = "the gate was interrupted"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        sys.exit(f"{self.prog}: {message}")


def setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or "\n" in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.strip().lower().replace("-", "_"), value.strip()


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()


def parse(words: list[str]) -> argparse.Namespace:
    parser = Parser(prog="scripts/hw-gate", description=__doc__)
    add = parser.add_argument
    add("--backend", choices=("auto", "hip", "vulkan", "cuda", "cpu"), default="auto")
    add("--model", type=existing, metavar="GGUF", help="a chat model; by default, the starter")
    add(
        "--set",
        type=setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a setting of roomd's, such as kv_type=q8_0",
    )
    add("--build", type=existing, metavar="DIR", help="check the programs here, and build none")
    add("--report", type=Path, default=Path("hw-gate-report.md"), metavar="FILE")
    add(
        "--state-dir",
        type=Path,
        default=record.default_state_dir(),
        metavar="DIR",
        help="where to record the versions that pass; by default, roomd's state folder",
    )
    add("--quick", action="store_true", help="use short prompts; this validates nothing")
    add(
        "--only",
        choices=PHASES,
        action="append",
        metavar="PHASE",
        help=f"after the build, run only this; it validates nothing: {', '.join(PHASES)}",
    )
    return parser.parse_args(words)


def run_phase(gate: Gate, name: str) -> Result:
    started = time.monotonic()
    gate.progress = ""
    try:
        status, text = PASSED, PHASES[name](gate)
    except NoRoom as problem:
        status, text = SKIPPED, f"for lack of memory: {problem}"
    except Failed as problem:
        status, text = FAILED, str(problem)
    except KeyboardInterrupt:
        status, text = SKIPPED, f"{INTERRUPTED}\n{gate.progress}"
    except Exception as problem:  # whatever went wrong belongs in the report
        status, text = FAILED, f"{type(problem).__name__}: {problem}"
    return Result(name, status, text, time.monotonic() - started)


def run_phases(gate: Gate, names: list[str]) -> list[Result]:
    results: list[Result] = []
    why_not = ""
    for name in names:
        result = Result(name, SKIPPED, why_not) if why_not else run_phase(gate, name)
        if result.text.startswith(INTERRUPTED):
            why_not = INTERRUPTED
        elif name == "build" and result.status != PASSED:
            why_not = "the build phase did not pass"
        results.append(result)
        print(result, flush=True)
    return results


def conclude(gate: Gate, results: list[Result], state_dir: Path) -> str:
    """Brings the record up to date, and returns the verdict."""
    statuses = {result.status for result in results}
    whole = gate.sizes == FULL and len(results) == len(PHASES)
    if statuses != {PASSED}:
        if whole and FAILED in statuses and gate.device:
            record.withdraw(state_dir, gate.device["backend"], gate.checkup["versions"])
        return "FAILED"
    if not whole:
        return "passed in part, which validates nothing"
    record.write(state_dir, gate.device["backend"], gate.checkup["versions"])
    return "passed"


def main(words: list[str]) -> int:
    options = parse(words)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    names = [name for name in PHASES if name in ("build", *(options.only or PHASES))]
    settings = {"backend": options.backend, **dict(options.set)}
    for name in {"probe_root", "engine_program", "chat_template"} & settings.keys():
        settings[name] = Path(settings[name]).expanduser().absolute()
    try:
        # Opened first, so that a wrong name costs no run.
        with (
            options.report.open("w", errors="replace") as output,
            tempfile.TemporaryDirectory(prefix="hw-gate-") as folder,
        ):
            gate = Gate(
                Path(folder),
                QUICK if options.quick else FULL,
                settings,
                options.build,
                options.model,
            )
            try:
                results = run_phases(gate, names)
            finally:
                gate.stop()
            try:
                verdict = conclude(gate, results, options.state_dir)
            except OSError as problem:
                verdict = f"FAILED to keep its record: {problem}"
            output.write(report.render(gate, results, verdict))
    except OSError as problem:
        sys.exit(f"scripts/hw-gate: {problem}")
    print(f"\nThe gate {verdict}. The report is in {options.report}.")
    return 0 if verdict.startswith("passed") else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
