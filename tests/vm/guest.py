"""A Debian guest under QEMU's software emulation, driven through a shell on a serial port."""

import base64
import json
import re
import shutil
import subprocess
import time

from harness import DEPS, ROOT, Response, run

PAYLOAD = "/mnt"


def prepare_package(build, payload):
    """Puts the build's newest package in `payload`, and what it depends on in the guest's disk."""
    package = max(build.glob("roomd_*.deb"), key=lambda path: path.stat().st_mtime)
    depends = run(["dpkg-deb", "--field", package, "Depends"]).stdout
    run(["tests/vm/get-image", *re.findall(r"\blib[\w.+-]+", depends)], cwd=ROOT, timeout=None)
    shutil.copy(package, payload / "roomd.deb")
    payload.chmod(0o755)


class Guest:
    """It has no network device, and its disk is a snapshot. `payload` is a folder to mount."""

    def __init__(self, folder, payload, memory_mib=1024):
        disk = folder / "payload.ext4"
        subprocess.run(
            ["/sbin/mkfs.ext4", "-q", "-L", "payload", "-d", payload, disk, "2G"], check=True
        )
        self.console = folder / "console.txt"
        # Without udev, no device unit ever appears for the console's login to wait for.
        options = (
            "root=/dev/nvme0n1 rw console=ttyS0 panic=-1 mitigations=off "
            "systemd.debug_shell=ttyS1 systemd.mask=serial-getty@ttyS0.service"
        )
        self.process = subprocess.Popen(
            [
                *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-m", str(memory_mib)),
                *("-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-snapshot"),
                *("-kernel", DEPS / "vm/kernel", "-append", options),
                *("-device", "nvme,serial=disks"),
                *("-drive", f"id=root,if=none,format=raw,file={DEPS / 'vm/disk'}"),
                *("-device", "nvme-ns,drive=root,nsid=1"),
                *("-drive", f"id=payload,if=none,format=raw,file={disk}"),
                *("-device", "nvme-ns,drive=payload,nsid=2"),
                *("-serial", f"file:{self.console}", "-serial", "stdio"),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def boot(self):
        self._read_until(rb"# $")
        self._type("stty -echo; exec env PS1= sh")
        self.run("systemctl is-system-running --wait", check=False)
        self.run(f"mount -o ro /dev/nvme0n2 {PAYLOAD}")

    def close(self):
        self.process.kill()
        self.process.communicate()

    def _type(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def _read_until(self, pattern):
        seen = b""
        while not (found := re.search(pattern, seen, re.DOTALL)):
            more = self.process.stdout.read1()
            assert more, f"the guest ended:\n{self.console.read_text(errors='replace')[-4000:]}"
            seen += more
        return found

    def run(self, script, check=True):
        """Runs a bash script as root, and returns what it printed."""
        mark = time.monotonic_ns()
        encoded = base64.b64encode(script.encode()).decode()
        self._type(
            f'bash -ec "$(echo {encoded} | base64 -d)" </dev/null >/run/out 2>&1; '
            f'echo "{mark} $? $(base64 -w0 /run/out) ."'
        )
        found = self._read_until(rb"%d (\d+) (\S*) \." % mark)
        output = base64.b64decode(found[2]).decode(errors="replace").strip()
        assert not check or found[1] == b"0", f"{script}\nexited with {int(found[1])}:\n{output}"
        return output

    def wait_for(self, script):
        """Repeats a script, in the guest, until it succeeds."""
        self.run(f"for _ in $(seq 300); do if {script}; then exit; fi; sleep 1; done; false")

    def show(self, name, unit="roomd"):
        return self.run(f"systemctl show --value --property {name} {unit}")

    def request(self, path, body=None):
        data = "" if body is None else f"--json '{json.dumps(body)}'"
        output = self.run(f"curl -sS -w '\\n%{{http_code}}' {data} 127.0.0.1:8151{path}")
        text, _, status = output.rpartition("\n")
        return Response(int(status), None, text.encode())

    def oom_kills(self):
        return int(self.run("grep oom_kill /proc/vmstat").split()[1])
