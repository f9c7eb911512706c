"""roomctl doctor, on made-up machines with the ROCm doubles."""

import getpass
import json
import os
import re
import shlex
from pathlib import Path

import pytest

from harness import BUILD, run
from harness.driver import SCRIPTED
from harness.machine import GIB, MIB, Machine
from harness.rocm import install_rocm_doubles

LABEL = b"hipv4-amdgcn-amd-amdhsa--"


class Host(Machine):
    """A well set-up Strix Halo, once it is given a GPU."""

    def __init__(self, folder):
        super().__init__(folder / "root", total=125 * GIB)
        self.folder = folder
        self.backends = folder / "backends"
        self.backends.mkdir()
        real = run([BUILD / "with-runtime", "/bin/sh", "-c", 'echo "$ROOMD_BACKEND_DIR"']).stdout
        for library in Path(real.strip() or "/usr/lib/ggml").glob("libggml-cpu*"):
            (self.backends / library.name).symlink_to(library)
        self.env = install_rocm_doubles(folder / "rocm")
        self.env["ROOMD_BACKEND_DIR"] = str(self.backends)
        self.install_backend(b"gfx1100", b"gfx1151")

    def install_backend(self, *targets):
        """A library that loads, has code objects' labels, and registers no device."""
        labels = b"".join(LABEL + target + b"\0" for target in targets)
        library = (BUILD / "tests/doubles/hsa.so").read_bytes()
        (self.backends / "libggml-hip.so").write_bytes(library + labels)

    def doctor(self, *flags, settings="", **env):
        config = self.folder / "roomd.conf"
        config.write_text(f"[roomd]\n{settings}\n")
        words = [BUILD / "roomctl", "doctor", "--probe-root", self, "--config", config, *flags]
        return run(words, check=False, env=self.env | env)

    def findings(self, **options):
        result = self.doctor("--json", **options)
        report = json.loads(result.stdout)
        statuses = {finding["status"] for finding in report["findings"]}
        assert result.returncode == (not report["ok"]) == ("problem" in statuses)
        return {finding["check"]: finding for finding in report["findings"]}

    def findings_on(self, *backends, settings=""):
        """With an engine on which only these backends compute, and no ROCm."""
        engine = self.folder / "engine"
        engine.write_text(
            f'#!/bin/sh\n[ "$1" = --doctor ] && exec "{BUILD}/roomd-engine" "$1"\n'
            f'exec "{SCRIPTED}"\n'
        )
        engine.chmod(0o755)
        (self.backends / "libggml-hip.so").unlink(missing_ok=True)
        scripts = {f"SCRIPT_{backend}": "hello;device;working" for backend in (*backends, "cpu")}
        settings = f"engine_program = {engine}\n{settings}"
        return self.findings(settings=settings, ROCM_DOUBLE="hsa-init-fails", **scripts)

    def problems(self, **options):
        """As "message; fix". The engine's own check sees the real machine, and is left out."""
        return {
            check: f"{finding['message']}; {finding['fix']}"
            for check, finding in self.findings(**options).items()
            if finding["status"] == "problem" and check != "engine"
        }


def failed(findings):
    return {check for check, finding in findings.items() if finding["status"] == "problem"}


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_a_good_host_passes(host):
    host.add_discrete_gpu()
    host.add_gpu()
    findings = host.findings(settings="backend = cpu")
    assert {finding["status"] for finding in findings.values()} == {"ok"}
    assert {"kfd", "render_node", "gtt_limit", "hip_malloc", "hip_managed", "engine"} < {*findings}
    assert findings["gpu"]["message"].startswith("0000:c5:00.0 is Strix Halo")
    assert findings["hip"]["message"] == "total 62.00 GiB, free 120.00 GiB"
    assert findings["hip_backend"]["message"].endswith("has gfx1151 code")


def test_a_host_without_a_gpu_passes(host):
    result = host.doctor(settings="backend = cpu")
    assert result.returncode == 0
    assert "the amdgpu driver has no device" in result.stdout
    assert result.stdout.endswith("No problems found.\n")


def test_the_text_gives_the_fix(host):
    host.add_gpu(gtt_total=62 * GIB + 512 * MIB)
    result = host.doctor(settings="backend = cpu")
    assert result.returncode == 1
    assert "problem  gtt_limit       the GPU may use only 62.50 GiB of 125.00 GiB" in result.stdout
    assert f"fix: put ttm.pages_limit={121 * 262144} (121.00 GiB) on the kernel" in result.stdout
    host.write("sys/module/amdttm/version", "1")
    assert "put amdttm.pages_limit=" in host.problems()["gtt_limit"]


@pytest.mark.parametrize(
    ("gpu", "check", "expected"),
    [
        ({"kfd_bank": 62 * GIB}, "gtt_limit", f"gttsize, put ttm.pages_limit={120 * 262144}"),
        ({"vram_total": 32 * GIB}, "carve_out", "32.00 GiB aside for the GPU; HIP leaves it idle"),
        ({"vram_total": 96 * GIB, "gtt_total": 15 * GIB}, "carve_out", "no more than that"),
        ({"mode": "vram"}, "carve_out", "Linux 6.18.4 or later"),
        ({"cwsr": False}, "hip_kernel", "crashes on gfx1151; run Linux 6.18.4 or later"),
        ({"mes": 0x83}, "hip_kernel", "0x83"),
        ({"kfd": False}, "kfd", "--device /dev/kfd"),
    ],
)
def test_kernel_problems(host, gpu, check, expected):
    host.add_gpu(**gpu)
    problems = host.problems()
    assert [*problems] == [check]
    assert expected in problems[check]


@pytest.mark.parametrize("hazard", [{"cwsr": False}, {"mes": 0x83}])
def test_auto_prefers_vulkan_where_rocm_crashes(host, hazard):
    card = host.add_discrete_gpu(**hazard)
    host.add_gpu(**hazard)
    findings = host.findings_on("hip", "vulkan")
    assert failed(findings) == {"hip_kernel"}
    assert findings["engine"]["message"].startswith("models run on vulkan")
    assert findings["hip_kernel"]["fix"] in findings["engine"]["message"]
    for only_hip in host.findings_on("hip"), host.findings_on("hip", settings="backend = hip"):
        assert re.match("models run on hip.*hip is unsafe", only_hip["engine"]["message"])
    elsewhere = host.findings_on("hip", "vulkan", settings=f"gpu = {card.pci}")
    assert "hip_kernel" not in elsewhere
    assert elsewhere["engine"]["message"].startswith("models run on hip")


def test_without_rocm_vulkan_will_do_and_the_cpu_will_not(host):
    host.add_gpu(kfd=False)
    findings = host.findings_on("vulkan")
    assert failed(findings) == set()
    assert {findings[check]["status"] for check in ("kfd", "hsa", "hip_backend")} == {"note"}
    findings = host.findings_on()
    assert {"kfd", "hsa", "hip_backend", "engine"} <= failed(findings)
    assert "on the CPU of this Strix Halo" in findings["engine"]["message"]
    assert failed(host.findings_on(settings="backend = cpu")) == set()


@pytest.mark.parametrize(
    ("kernel", "parameter", "backend", "status"),
    [
        ("7.0.0", "", "vulkan", "problem"),
        ("7.0.0", "10000,0,10000,10000", "vulkan", "problem"),
        ("6.18.4", "10000,3000", "vulkan", "problem"),
        ("7.0.0", "", "hip", "note"),
        ("7.0.0", None, "vulkan", "note"),
        ("7.0.0", "10000,60000,10000,10000", "vulkan", None),
        ("7.0.0", "-1", "vulkan", None),
        ("6.18.4", "", "vulkan", None),
    ],
)
def test_a_short_job_timeout(host, kernel, parameter, backend, status):
    host.set(kernel=kernel).add_gpu()
    if parameter is not None:
        host.set_parameter("amdgpu.lockup_timeout", parameter)
    finding = host.findings_on(backend).get("job_timeout", {})
    assert finding.get("status") == status
    assert not status or "amdgpu.lockup_timeout=10000,60000,10000,10000" in finding["fix"]


def test_a_low_ttm_limit_is_a_problem_on_vulkan_too(host):
    host.add_gpu(kfd=False)
    host.set_parameter("ttm.pages_limit", 3145728)
    finding = host.findings_on("vulkan")["gtt_limit"]
    assert finding["status"] == "problem" and "past 12.00 GiB" in finding["message"]


def test_cma_is_traced_to_its_owner(host):
    host.add_cma_zones(GIB, 8 * GIB)
    finding = host.findings()["cma"]
    assert "9.00 GiB" in finding["message"] and "kho=off" in finding["fix"]
    host.set(cma_total=9 * GIB)
    assert "cma=" in host.findings()["cma"]["fix"]


def test_lxc_needs_a_fixed_limit(host):
    host.add_gpu()
    mount = "90 80 0:40 /proc/{0} /proc/{0} rw,nosuid master:7 - fuse.lxcfs lxcfs rw\n"
    host.write("proc/self/mountinfo", mount.format("uptime"))
    assert "lxc" not in host.findings()
    host.write("proc/self/mountinfo", mount.format("uptime") + mount.format("meminfo"))
    assert re.search("fuse.lxcfs.*set memory_limit", host.problems()["lxc"])
    assert host.findings(settings="memory_limit = 90G")["lxc"]["status"] == "note"


def test_the_zfs_arc_is_named_until_it_is_capped(host):
    host.set_zfs_arc(100 * GIB, limit=124 * GIB)
    problem = host.problems()["zfs_arc"]
    assert "holds 100.00 GiB" in problem
    host.set_zfs_arc(GIB, limit=124 * GIB)
    finding = host.findings()["zfs_arc"]
    assert finding["status"] == "note" and "may grow to 124.00 GiB" in finding["message"]
    cap = int(re.search(r"zfs_arc_max=(\d+)", problem)[1])
    host.set_zfs_arc(cap, limit=cap)
    assert "zfs_arc" not in host.findings()


def test_what_cannot_be_opened_is_named(host):
    gpu = host.add_gpu()
    group = host.add_cgroup(version=1, limit=GIB)
    assert "1.00 GiB" in host.findings()["cgroup"]["message"]
    closed = ["dev/kfd", gpu.render_node, host.meminfo, gpu.counter("gtt_used"), group.usage_file]
    for path in closed:
        host.make_unreadable(path)
    problems = host.problems()
    assert {*problems} == {"kfd", "render_node", "memory", "gpu", "cgroup"}
    assert "/dev/dri/renderD128" in problems["render_node"]
    assert "usermod -aG" in problems["kfd"]


def test_two_gpus_need_a_choice(host):
    host.add_discrete_gpu("0001:03:00.0")
    host.add_discrete_gpu("0000:04:00.0")
    assert "one of 0000:04:00.0, 0001:03:00.0" in host.problems()["gpu"]
    assert host.problems(settings="gpu = 0001:03:00.0") == {}
    assert "ROCR_VISIBLE_DEVICES" in host.problems(settings="gpu = 0000:04:00.0")["hip"]


@pytest.mark.parametrize(
    ("script", "check", "expected"),
    [
        ("hsa-init-fails", "hsa", "HSA cannot start"),
        ("old-runtime", "rocm_version", "version 6.4"),
        ("malloc-fails", "hip_malloc", "hipMalloc fails with hipErrorOutOfMemory"),
        ("managed-aborts", "rocm", "stopped at hipMallocManaged: the engine died of SIGABRT"),
    ],
)
def test_rocm_problems(host, script, check, expected):
    host.add_gpu()
    problems = host.problems(ROCM_DOUBLE=script)
    assert [*problems] == [check]
    assert expected in problems[check]


def test_a_refused_hint_is_no_problem_and_its_error_is_cleared(host):
    host.add_gpu()
    findings = host.findings(settings="backend = cpu", ROCM_DOUBLE="advise-fails")
    assert findings["hip_advise"]["status"] == "note"
    assert findings["hip_managed"]["status"] == "ok"
    # The double fails the process at exit if an error was left.
    engine = [BUILD / "roomd-engine", "--doctor"]
    run(engine, env=host.env | {"ROCM_DOUBLE": "advise-fails"})
    run(engine, env=host.env | {"ROCM_DOUBLE": "managed-fails"})


def test_the_hip_backend_needs_code_for_the_gpu(host):
    host.add_gpu()
    host.install_backend(b"gfx90a:xnack+", b"gfx1102", b"gfx1102")
    assert "has no gfx1151 code, only: gfx90a gfx1102; " in host.problems()["hip_backend"]
    host.install_backend(b"gfx11-generic")
    assert host.problems() == {}
    host.install_backend()
    assert host.findings()["hip_backend"]["status"] == "note"
    (host.backends / "libggml-hip.so").write_text("")
    assert "does not load" in host.problems()["hip_backend"]
    (host.backends / "libggml-hip.so").unlink()
    assert "-DGPU_TARGETS=gfx1151" in host.problems()["hip_backend"]
    assert host.problems(settings="backend = vulkan") == {}


def test_the_unified_memory_variable_is_a_problem_even_at_zero(host):
    assert [*host.problems(GGML_CUDA_ENABLE_UNIFIED_MEMORY="0")] == ["unified_memory"]


def test_models_folder_that_the_user_cannot_read(tmp_path):
    """Root may read anything, so as root it asks about another account."""
    user = "nobody" if os.geteuid() == 0 else getpass.getuser()
    folder = tmp_path / "Jo's models"
    folder.mkdir(mode=0)
    config = tmp_path / "roomd.conf"
    config.write_text(f"backend = cpu\nmodels = {folder}\nmodels = /usr/share/misc/none\n")
    doctor = [BUILD / "roomctl", "doctor", "--json", "--config", config, "--user"]
    findings = json.loads(run([*doctor, user], check=False).stdout)["findings"]
    folder.chmod(0o700)
    closed, missing = (finding for finding in findings if finding["check"] == "models")
    assert (closed["status"], missing["status"]) == ("problem", "note")
    assert f"{user} cannot read {folder}" in closed["message"]
    assert shlex.split(closed["fix"])[-2:] == [f"u:{user}:rX,d:u:{user}:rX", str(folder)]
    assert run([*doctor, "no such user"], check=False).returncode == 2
