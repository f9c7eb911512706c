#!/usr/bin/env python3
"""Runs a command on a made-up Strix Halo: `tests/doubles/with_gpu.py make run`.

The command and its children find a gfx1151 in /sys and /dev, and the real ROCm runs on it.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness.gpu_double import LIBRARY, GpuDouble  # noqa: E402
from harness.programs import ROOT, run  # noqa: E402


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--root", help="an empty folder for the tree; one that has a tree is shared"
    )
    parser.add_argument("--pool-mib", type=int, default=8192, help="the size of GTT")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not LIBRARY.exists():
        run(["make", "-C", ROOT, os.path.relpath(LIBRARY, ROOT)])
    root = Path(options.root or tempfile.mkdtemp(prefix="gpu-double-")).resolve()
    if not (root / "double").exists():
        GpuDouble(root, pool=options.pool_mib << 20)
    env = {"GPU_DOUBLE": str(root), "LD_PRELOAD": str(LIBRARY)}
    if options.command:
        os.execvpe(options.command[0], options.command, os.environ | env)
    print(*(f"{name}={value}" for name, value in env.items()), sep="\n")


main()
