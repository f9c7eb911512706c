"""How set-up gets a HIP backend: real apt and CMake, on tiny stand-ins for the packages, the source
and the compiler. tests/hip runs the real backend."""

import lzma
import os
import shutil
import signal
import subprocess

import pytest

from harness import DEPS, ROOT, run, wait_until
from harness.debian_mirror import DebianMirror, write_files
from harness.machine import Machine

pytestmark = [
    pytest.mark.unsanitized,
    pytest.mark.skipif(not shutil.which("apt-get"), reason="these routes need apt"),
]

LIB = "usr/lib/x86_64-linux-gnu"
BACKEND = f"{LIB}/ggml/backends7/libggml-hip.so"
CODE = 'const char *label = "hipv4-amdgcn-amd-amdhsa--gfx1151";'
GGML = b"""
cmake_minimum_required(VERSION 3.14)
project(ggml CXX)
find_package(hip REQUIRED)
find_package(hipblas REQUIRED)
set_source_files_properties(first.cu second.cu PROPERTIES LANGUAGE CXX)
add_library(ggml-hip MODULE first.cu second.cu)
set_target_properties(ggml-hip PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
target_link_libraries(ggml-hip PRIVATE hip::device hip::host roc::hipblas)
"""
# g++ without the flags that only a HIP compiler knows. It notes each unit in $NOTES, and obeys the
# files `hang` and `break` there when it meets the second.
COMPILER = r"""#!/bin/bash
flags=()
while (($#)); do
    case $1 in
    -mllvm | -resource-dir | -x) shift ;;
    --rocm-* | --sysroot=* | -B* | -fuse-ld=* | -Q* | -no-canonical-prefixes) ;;
    --offload-arch=*) flags+=("-DLABEL=\"amdgcn-amd-amdhsa--${1#*=}\"") ;;
    *.cu)
        echo "${1##*/}" >>"$NOTES/units"
        [[ $1 != */second.cu || ! -e $NOTES/hang ]] || sleep 100
        [[ $1 != */second.cu || ! -e $NOTES/break ]] || { echo '1: error: no' >&2; exit 1; }
        flags+=(-x c++ "$1") ;;
    *) flags+=("$1") ;;
    esac
    shift
done
exec g++ "${flags[@]}"
"""


def compile_c(out, source, *flags):
    out.parent.mkdir(parents=True, exist_ok=True)
    out.with_suffix(".c").write_text(source)
    run(["cc", "-o", out, out.with_suffix(".c"), *flags])
    return out


def library(out, source="", *flags):
    return compile_c(out, source, "-shared", "-fPIC", f"-Wl,-soname,{out.name}", *flags)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    (folder / "compiler").write_text(COMPILER)
    (folder / "compiler").chmod(0o755)
    # The unpacked compiler is started through a loader, so it cannot be a script itself.
    main = f'int main(int argc, char **argv) {{ return execv("{folder}/compiler", argv); }}'
    compile_c(folder / "clang++", f"#include <unistd.h>\n{main}")
    library(folder / "libamdhip64.so", "int hip_start(void) { return 0; }")
    library(folder / "librocblas.so")
    solver = library(folder / "librocsolver.so.4", "void rocsolver_solve(void) {}")
    calls_solver = "void rocsolver_solve(void); void blas(void) { rocsolver_solve(); }"
    library(folder / "libhipblas.so", calls_solver, solver, "-Wl,-rpath,$ORIGIN")
    library(folder / "libggml-hip.so", CODE)
    return folder


class Host(Machine):
    """A Strix Halo with no ROCm, and a mirror that has one in experimental."""

    def __init__(self, folder, mirror, parts):
        super().__init__(folder / "machine")
        self.add_gpu()
        self.folder, self.mirror, self.parts = folder, mirror, parts
        self.deps = folder / "deps"
        self.runtime = self.deps / "hip/root"
        self.env = mirror.env | {
            "DEPS": str(self.deps),
            "PROBE_ROOT": str(self.root),
            "ROCM_PATH": str(folder / "rocm"),
            "PKG_CONFIG_LIBDIR": str(folder / "system"),
            "NOTES": str(folder),
            "JOBS": "1",
            "CCACHE_DISABLE": "1",
            **dict.fromkeys(("HIP", "HIP_BACKEND", "LLAMA_PREFIX", "ROOMD_BACKEND_DIR"), ""),
        }
        self.stock_runtime()
        self.stock_rocm("7.3.1-1")

    def stock_runtime(self):
        loader = {f"{LIB}/ld-linux-x86-64.so.2": "/lib64/ld-linux-x86-64.so.2"}
        files = loader | {f"{LIB}/ggml/backends7/libggml-cpu.so": b"", "usr/include/stdio.h": b""}
        self.mirror.add("forky", "libggml7", "7.1.0-2", files)
        self.mirror.add("forky", "libggml-dev", "7.1.0-2", Depends="libggml7 (= 7.1.0-2)")
        headers = {"usr/include/llama.h": b""}
        self.mirror.add("forky", "libllama-dev", "1:2.0-1", headers, Depends="libggml-dev")
        for name in (
            *("llama.cpp-tools", "llama.cpp-tests", "libdrm-dev", "linux-libc-dev"),
            *("libggml7-backend-vulkan", "libggml7-backend-rpc"),
            *("mesa-vulkan-drivers", "mesa-drm-shim"),
        ):
            self.mirror.add("forky", name)
        self.mirror.add("forky", "libggml7-backend-hip", **{"X-Rocm-Gpu-Architecture": "gfx1100"})
        source = {
            "CMakeLists.txt": GGML,
            "first.cu": b"const char *label = LABEL;",
            "second.cu": b'extern "C" int hip_start(), blas(); int go = hip_start() + blas();',
        }
        self.mirror.add_source("forky", "ggml", "7.1.0-2", source)

    def stock_rocm(self, version, suite="experimental"):
        def add(name, source, files=None, **fields):
            self.mirror.add(suite, name, version, files, Source=source, **fields)

        def part(name):
            return {f"{LIB}/{name}": self.parts / name}

        kernels = {f"{LIB}/rocblas/Kernels-gfx{gpu}.hsaco": b"" for gpu in (906, 1150, 1151, 1201)}
        self.mirror.add("forky", "libamdhip64-dev", "6.4-1", Source="rocm-hipamd")
        add("libamdhip64-dev", "rocm-hipamd", part("libamdhip64.so"))
        add("librocblas-dev", "rocblas", part("librocblas.so") | kernels)
        add("librocsolver4", "rocsolver")
        add("libhipblas9", "hipblas", part("libhipblas.so"), Depends="librocsolver4 (>= 7)")
        add("libhipblas-dev", "hipblas", Depends="libhipblas9, libamdhip64-dev")
        add("hipcc", "rocm-llvm", Depends="clang-40, rocminfo")
        compiler = {"usr/lib/llvm-40/bin/clang++": self.parts / "clang++"}
        self.mirror.add("forky", "clang-40", files=compiler)

    def install_rocm(self, major, minor):
        version = f"#define HIP_VERSION_MAJOR {major}\n#define HIP_VERSION_MINOR {minor}\n"
        names = ("libamdhip64.so", "libhipblas.so", "librocblas.so", "librocsolver.so.4")
        files = {f"lib/{name}": self.parts / name for name in names} | {
            "include/hip/hip_version.h": version.encode(),
            "include/hipblas/hipblas.h": b"",
            "llvm/bin/clang++": self.parts / "clang++",
        }
        write_files(self.folder / "rocm", files)

    def install_runtime(self, backend):
        system = self.folder / "system"
        library(system / "libllama.so", "void llama_get_memory_breakdown(void) {}")
        description = f"libdir={system}\nName: llama\nDescription:\nVersion: 1\n"
        write_files(system, {"llama.pc": description.encode(), "ggml/libggml-hip.so": backend})

    def get(self, **env):
        self.mirror.publish()
        return run(["scripts/get-hip"], cwd=ROOT, env=self.env | env, check=False)

    def succeeds(self, **env):
        result = self.get(**env)
        assert result.returncode == 0, result.stderr
        return result.stderr

    def fails(self, **env):
        """The line that says why."""
        result = self.get(**env)
        assert result.returncode == 1
        assert not self.chosen()
        return result.stderr.splitlines()[-1]

    def chosen(self, **env):
        return run(["scripts/get-hip", "--root"], cwd=ROOT, env=self.env | env).stdout.strip()

    def fetched(self):
        return [name.partition("_")[0] for name in self.mirror.downloads]

    def units(self):
        notes = self.folder / "units"
        return notes.read_text().split() if notes.exists() else []

    def prebuilt(self, content=None, ggml="7.1.0"):
        path = self.folder / "backend.so.xz"
        path.write_bytes(lzma.compress(content or (self.parts / "libggml-hip.so").read_bytes()))
        return {"HIP_BACKEND": str(path), "HIP_BACKEND_GGML": ggml}


@pytest.fixture
def host(tmp_path, parts):
    with DebianMirror(tmp_path / "mirror", ("forky", "experimental")) as mirror:
        yield Host(tmp_path / "my host", mirror, parts)


def test_it_announces_builds_against_unpacked_packages_and_does_it_once(host):
    host.install_rocm(7, 1)
    said = host.succeeds()
    plan = said.partition("Downloading")[0]
    assert (
        "Download: 1 MB of Debian's packages (libllama, Vulkan and ROCm 7.3), about 1 min" in plan
    )
    assert "Compile: ggml 7.1.0's HIP backend, about 31 min" in plan
    assert "Downloading: 100%" in said and "Compiling: 100%" in said
    assert host.chosen() == str(host.runtime)
    assert b"amdhsa--gfx1151" in (host.runtime / BACKEND).read_bytes()
    assert {"libggml7-backend-vulkan", "mesa-vulkan-drivers", "clang-40"} < set(host.fetched())
    assert "libamdhip64-dev_7.3.1-1_amd64.deb" in host.mirror.downloads
    assert "librocsolver4" not in host.fetched()
    assert os.listdir(host.runtime / LIB / "rocblas") == ["Kernels-gfx1151.hsaco"]
    assert os.listdir(host.runtime / "include") == ["llama.h"]

    host.mirror.downloads.clear()
    assert host.succeeds() == ""
    assert (host.fetched(), host.units()) == ([], ["first.cu", "second.cu"])
    assert not host.chosen(HIP="no")


@pytest.mark.parametrize(
    "env",
    [
        {"HIP": "no"},
        {"PROBE_ROOT": "/dev/null"},
        {"LLAMA_PREFIX": "/x"},
        {"ROOMD_BACKEND_DIR": "/x"},
    ],
    ids=str,
)
def test_nothing_is_fetched_unless_it_is_wanted(host, env):
    assert host.succeeds(**env) == ""
    assert not host.deps.exists()


def test_it_can_be_asked_for_without_the_gpu(host):
    host.env["PROBE_ROOT"] = "/dev/null"
    host.succeeds(HIP="yes", **host.prebuilt())
    assert (host.chosen(), host.chosen(HIP="yes")) == ("", str(host.runtime))
    assert host.units() == [] and "clang-40" not in host.fetched()


@pytest.mark.parametrize(("gpu", "enough"), [("gfx1151", True), ("gfx1100", False)])
def test_the_systems_backend_is_enough_if_it_has_the_code(host, gpu, enough):
    host.install_runtime(f"amdgcn-amd-amdhsa--{gpu}".encode())
    host.succeeds(**host.prebuilt())
    assert (not host.fetched(), not host.chosen()) == (enough, enough)


def test_debians_backend_is_taken_once_it_lists_the_gpu(host):
    host.install_rocm(7, 2)
    host.stock_rocm("7.2.0-1", suite="forky")
    files = {BACKEND: host.parts / "libggml-hip.so"}
    fields = {"X-Rocm-Gpu-Architecture": "gfx1100 gfx1151"}
    host.mirror.add("forky", "libggml7-backend-hip", files=files, **fields)
    assert "Compile" not in host.succeeds()
    assert host.chosen() and host.units() == []
    assert "libamdhip64-dev_7.2.0-1_amd64.deb" in host.mirror.downloads


def test_an_installed_rocm_is_used_until_it_is_removed(host):
    host.install_rocm(7, 10)
    assert f"ROCm 7.10 in {host.folder}/rocm" in host.succeeds()
    assert not {"clang-40", "libamdhip64-dev", "librocblas-dev"} & set(host.fetched())
    assert f"{host.folder}/rocm/lib/libamdhip64.so" in run(["ldd", host.runtime / BACKEND]).stdout

    shutil.rmtree(host.folder / "rocm")
    assert "no longer loads" in host.succeeds(**host.prebuilt())
    assert "libamdhip64-dev" in host.fetched()


def test_an_interrupted_or_failed_compilation_resumes(host):
    host.mirror.publish()
    (host.folder / "hang").touch()
    env = os.environ | host.env
    with subprocess.Popen(["scripts/get-hip"], cwd=ROOT, env=env, start_new_session=True) as first:
        try:
            wait_until(lambda: "second.cu" in host.units(), "the second unit", timeout_s=120)
        finally:
            os.killpg(first.pid, signal.SIGTERM)
    host.mirror.downloads.clear()

    (host.folder / "hang").rename(host.folder / "break")
    assert host.fails().startswith(
        "roomd will use Vulkan, not HIP: compiling failed: 1: error: no (see "
    )
    (host.folder / "break").unlink()
    assert "Resuming" in host.succeeds()
    assert (host.fetched(), host.units().count("first.cu")) == ([], 1)
    assert host.chosen()


def test_a_failed_download_keeps_what_arrived(host):
    host.mirror.withheld.add("mesa-drm-shim_1_amd64.deb")
    why = host.fails(**host.prebuilt())
    assert "downloading failed: " in why and "mesa-drm-shim" in why
    host.mirror.withheld.clear()
    host.mirror.downloads.clear()
    host.succeeds(**host.prebuilt())
    assert host.fetched() == ["mesa-drm-shim"]


def test_an_unsigned_mirror_is_refused(host):
    assert "is not signed" in host.fails(APT_CONFIG=str(host.mirror.folder / "strict.conf"))
    assert host.fetched() == []


def test_a_rocm_that_is_too_old_is_not_fetched(host):
    host.stock_rocm("7.1.1-1")
    assert "Debian has ROCm 7.1, and gfx1151 needs 7.2" in host.fails()
    assert host.fetched() == []


def test_a_prebuilt_backend_for_another_ggml_is_not_used(host):
    assert "is for ggml 7.0.0, and not 7.1.0" in host.succeeds(**host.prebuilt(ggml="7.0.0"))
    assert host.units() == ["first.cu", "second.cu"]


def test_a_prebuilt_backend_must_have_the_code_and_load(host):
    other = library(host.folder / "other.so").read_bytes()
    assert "no gfx1151 code" in host.fails(**host.prebuilt(other))
    needy = library(host.folder / "needy.so", CODE + "int newer(); int go() { return newer(); }")
    assert "undefined symbol: newer" in host.fails(**host.prebuilt(needy.read_bytes()))


def test_the_plain_runtime_is_announced_and_not_fetched_beside_hips(host):
    host.succeeds(**host.prebuilt())
    host.mirror.downloads.clear()
    run(["scripts/get-runtime"], cwd=ROOT, env=host.env)
    assert host.fetched() == []
    said = run(["scripts/get-runtime", "debian"], cwd=ROOT, env=host.env).stderr
    assert said.index("Download: 1 MB, about 1 min") < said.index("Downloading: 100%")


@pytest.mark.parametrize(
    ("variables", "fatal"), [([], False), (["CI=true"], True), (["WERROR=-Werror"], True)]
)
def test_warnings_stop_only_ci_and_those_who_ask(variables, fatal):
    clean = ["env", "--unset=CI", "--unset=WERROR", "--unset=MAKEFLAGS"]
    show = ["--eval", "test-show:; @echo $(WARNINGS)", "test-show"]
    assert ("-Werror" in run([*clean, "make", *variables, *show], cwd=ROOT).stdout) == fatal


@pytest.mark.parametrize(("target", "status"), [("setup", 0), ("hip", 2)])
def test_a_failure_stops_make_only_if_hip_was_asked_for(host, target, status):
    deps = host.folder.parent / "deps"
    headers = str(DEPS.resolve() / "rocm-headers")
    write_files(deps, {"runtime/usr/include/llama.h": b"", "rocm-headers": headers})
    env = host.env | {"DEPS": str(deps), "HIP": "auto"}
    for name in ("ROCM_PATH", "PKG_CONFIG_LIBDIR"):
        del env[name]
    result = run(["make", target], cwd=ROOT, env=env | {"MAKEFLAGS": ""}, check=False)
    assert result.returncode == status
    assert "fetching Debian's package lists failed: " in result.stderr
    assert ("will use Vulkan" in result.stderr) == (status == 0)
