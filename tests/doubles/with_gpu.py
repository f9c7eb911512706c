#!/usr/bin/env python3
"""Runs a command on a made-up Strix Halo: `tests/doubles/with_gpu.py make run`.

The command and its children find a gfx1151 in /sys and /dev, and the real ROCm runs on it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness.gpu_double import LIBRARY, GpuDouble  # noqa: E402
from harness.programs import BUILD, ROOT  # noqa: E402


def build_library(root):
    """It is compiled against the runtime, so set-up comes first, with the GPU in `root`."""
    variables = [f"PROBE_ROOT={root}", f"BUILD={os.path.relpath(BUILD, ROOT)}"]
    for target in ("setup", os.path.relpath(LIBRARY, ROOT)):
        status = subprocess.call(["make", *variables, target], cwd=ROOT, stdout=sys.stderr)
        if status:
            sys.exit(status)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--root", help="an empty folder for the tree; one that has a tree is shared"
    )
    parser.add_argument("--pool-mib", type=int, default=8192, help="the size of GTT")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    root = Path(options.root or tempfile.mkdtemp(prefix="gpu-double-")).resolve()
    if not (root / "double").exists():
        GpuDouble(root, pool=options.pool_mib << 20)
    if not LIBRARY.exists():
        build_library(root)
    env = {"GPU_DOUBLE": str(root), "LD_PRELOAD": str(LIBRARY)}
    if options.command:
        os.execvpe(options.command[0], options.command, os.environ | env)
    print(*(f"{name}={value}" for name, value in env.items()), sep="\n")


main()
