"""A quick run of scripts/hw-gate."""

import re

from .programs import BUILD, ROOT, run

ONE_THREAD = {"backend": "cpu", "threads": 1, "threads_batch": 1}


def run_gate(folder, model, *flags, env=None, **settings):
    """Returns the process, the report, and each phase's status."""
    words = [ROOT / "scripts/hw-gate", "--quick", "--build", BUILD, "--model", model, *flags]
    words += ["--report", folder / "report.md", "--state-dir", folder / "state"]
    words += [f"--set={name}={value}" for name, value in (ONE_THREAD | settings).items()]
    result = run(words, check=False, env=env, timeout=900)
    text = (folder / "report.md").read_text()
    statuses = re.findall(r"^(passed|FAILED|SKIPPED) +([a-z-]+) ", text, re.MULTILINE)
    return result, text, {phase: status for status, phase in statuses}
