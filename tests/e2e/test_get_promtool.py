"""Debian starts the service of a package that it installs, so promtool's is only unpacked."""

import shutil

import pytest

from harness import ROOT, run
from test_get_hip import pytestmark  # noqa: F401

TOOLS = "bash cp dirname dpkg-deb env flock id mkdir mktemp mv rm tar"
APT_GET = """#!/bin/bash
echo "$*" >>"$NOTES/asked"
[[ $* == *download* ]] && cp "$NOTES/${*: -1}.deb" .
"""
CONTROL = "Package: {}\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n"


@pytest.mark.parametrize("package", ["promtool", "prometheus"])
def test_no_package_is_installed_for_it(tmp_path, package):
    tree, programs = tmp_path / "tree", tmp_path / "bin"
    for folder in (tree / "DEBIAN", tree / "usr/bin", programs):
        folder.mkdir(mode=0o755, parents=True)
    (tree / "DEBIAN/control").write_text(CONTROL.format(package))
    (tree / "usr/bin/promtool").write_text("the tool")
    run(["dpkg-deb", "--build", tree, tmp_path / f"{package}.deb"])
    for name in TOOLS.split():
        (programs / name).symlink_to(shutil.which(name))
    (programs / "apt-get").write_text(APT_GET)
    (programs / "apt-get").chmod(0o755)

    env = {"PATH": programs, "NOTES": tmp_path, "DEPS": tmp_path / "deps"}
    run([ROOT / "scripts/get-promtool"], cwd=ROOT, env=env)

    assert (tmp_path / "deps/promtool/promtool").read_text() == "the tool"
    assert "install" not in (tmp_path / "asked").read_text()
