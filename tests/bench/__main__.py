"""Runs roomd and llama-server in turn on one runtime, model and client, and prints the medians."""

import argparse
import importlib
import json
import os
import pkgutil
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import harness

from . import workloads
from .case import BASELINE, Setup

WORKLOADS = [module.name for module in pkgutil.iter_modules(workloads.__path__)]
DEVICE_PREFIXES = {"hip": "ROCm", "cuda": "CUDA", "vulkan": "Vulkan"}  # in order of preference


def parse_options():
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--backend", choices=["auto", "cpu", *DEVICE_PREFIXES], default="auto")
    parser.add_argument("--model", help="a GGUF file, or a shape: 8b, 27b, 35b-a3b, oss-20b, ...")
    parser.add_argument("--template", type=Path, help="a chat template, for the chat workloads")
    parser.add_argument("--servers", default="", help="run only the servers whose names match this")
    parser.add_argument("--cases", default="", help="run only the cases whose titles match this")
    parser.add_argument(
        "--tuned",
        action="append",
        default=[],
        metavar="KEY=VALUE,...",
        help="also run roomd with these settings, where a workload compares its defaults",
    )
    parser.add_argument("--streams", type=int, nargs="+", help="numbers of requests at once")
    parser.add_argument("--threads", type=int, help="for both servers; else each one's default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="short answers, to check a workload")
    parser.add_argument("--out", type=Path, default=harness.BUILD / "bench", help="results folder")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def choose_device(backend):
    """Returns roomd's name for the backend, llama.cpp's for the device, and its description."""
    listing = harness.run([harness.BUILD / "llama-server", "--list-devices"]).stdout
    for name, prefix in DEVICE_PREFIXES.items():
        if backend in ("auto", name) and (found := re.search(rf"({prefix}\d+): (.*)", listing)):
            return name, found[1], found[2]
    if backend not in ("auto", "cpu"):
        sys.exit(f"The runtime has no {backend} device.")
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return "cpu", None, cpu[1] if cpu else os.uname().machine


def run_case(case, rounds, pattern):
    """Returns {metric: {server: [one value for each round]}}."""
    samples = {}
    names = [name for name in case.servers if re.search(pattern, name)]
    for turn in range(rounds):
        # Reversing the order cancels a drift in the machine's speed.
        for name in names[:: -1 if turn % 2 else 1]:
            with case.servers[name]() as server:
                values = case.measure(server)
                if isinstance(server, harness.Roomd):
                    server.kill()  # a clean stop would save gigabytes that nobody reads
                    shutil.rmtree(server.state_dir, ignore_errors=True)
            shown = ", ".join(f"{value:.1f} {metric}" for metric, value in values.items())
            print(f"{case.title}: {name}: {shown}", file=sys.stderr)
            for metric, value in values.items():
                samples.setdefault(metric, {}).setdefault(name, []).append(value)
    return samples


def summarize(title, samples):
    for metric, by_server in samples.items():
        peers = {
            server: statistics.median(values)
            for server, values in by_server.items()
            if server.startswith(BASELINE)
        }
        for server, values in by_server.items():
            median = statistics.median(values)
            yield {
                "case": title,
                "metric": metric,
                "server": server,
                "median": median,
                "ratios": {peer: median / theirs for peer, theirs in peers.items() if theirs},
                "samples": values,
            }


def markdown(report):
    lines = [
        "{hardware}, {cores} cores, backend {backend}; llama.cpp {runtime}; "
        "medians of {rounds} rounds.\n".format(**report),
        f"| Case | Metric | Server | Median | Lowest to highest | Against each {BASELINE} |",
        "|---|---|---|---:|---:|---:|",
    ]
    for row in report["results"]:
        spread = f"{min(row['samples']):,.1f} to {max(row['samples']):,.1f}"
        ratio = ", ".join(f"{each:.2f}×" for each in row["ratios"].values())
        cells = [row["case"], row["metric"], row["server"], f"{row['median']:,.1f}", spread, ratio]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def main():
    options = parse_options()
    backend, device, hardware = choose_device(options.backend)
    version = harness.run([harness.BUILD / "llama-server", "--version"])
    report = {
        "format": 2,
        "command": sys.argv[1:],
        "hardware": hardware,
        "cores": len(os.sched_getaffinity(0)),
        "backend": backend,
        "runtime": re.search(r"version: (.*)", version.stdout + version.stderr)[1],
        "rounds": options.rounds,
        "results": [],
    }
    options.out.mkdir(parents=True, exist_ok=True)
    # Not in /tmp, which may be RAM: the 8B shape takes 4.3 GiB.
    with tempfile.TemporaryDirectory(dir=harness.BUILD) as folder:
        setup = Setup(
            Path(folder),
            backend,
            device,
            None,
            options.threads,
            options.streams,
            options.quick,
            options.template,
            options.tuned,
        )
        if options.model:
            named = Path(options.model)
            setup.chosen_model = (
                named if named.suffix == ".gguf" else setup.shaped_model(named.name)
            )
        for name in options.names or WORKLOADS:
            for case in importlib.import_module(f"bench.workloads.{name}").cases(setup):
                if not re.search(options.cases, case.title):
                    continue
                report["results"] += summarize(
                    case.title, run_case(case, options.rounds, options.servers)
                )
                (options.out / "results.json").write_text(json.dumps(report, indent=1) + "\n")
                (options.out / "results.md").write_text(markdown(report))
    print(markdown(report))


main()
