"""Set-up on Arch, Fedora and others, with stand-ins for pacman, dnf and ggml's releases."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

from harness import BUILD, ROOT, run
from harness.debian_mirror import DebianMirror, write_files
from test_get_hip import CODE, GGML, Host, library, parts, pytestmark  # noqa: F401

HIDDEN = {"apt-get", "dnf", "pacman", "micromamba", "sudo"}
HEADERS = {"include/ggml.h": b"// operations\n", "include/ggml-backend.h": b""}
# Both note what they are asked, and offer the archives in $NOTES/offered.
PACMAN = r"""#!/bin/bash
echo "$*" >>"$NOTES/asked"
files=("$NOTES"/offered/*)
[[ $* != *-dd* ]] || files=("$NOTES"/offered/ggml-hip)
[[ -e ${files[0]} ]] || exit 1
for file in "${files[@]}"; do
    case $* in
    *--print-format*) echo "${file##*/} 800000000" ;;
    -Sp*) echo "file://$file" ;;
    esac
done
"""
DNF = r"""#!/bin/bash
echo "$*" >>"$NOTES/asked"
case $* in
*--url*) printf 'file://%s\n' "$NOTES"/offered/* ;;
download*) cp "$NOTES"/offered/* "$4" ;;
esac
"""


class OtherHost(Host):
    def __init__(self, folder, mirror, parts):  # noqa: F811
        super().__init__(folder, mirror, parts)
        self.bin = folder / "bin"
        self.bin.mkdir()
        path = [self.bin]
        for place in dict.fromkeys(Path(each).resolve() for each in os.environ["PATH"].split(":")):
            path.append(folder / f"bin{len(path)}")
            path[-1].mkdir()
            for program in place.glob("*"):
                if program.name not in HIDDEN:
                    (path[-1] / program.name).symlink_to(program)
        self.add_program("sudo", '#!/bin/sh\nexec "$@"\n')
        self.addon = self.deps / "hip/addon"
        self.env |= {
            "PATH": ":".join(map(str, path)),
            "GGML_RELEASES": mirror.env["DEBIAN_MIRROR"] + "pool",
        }

    def add_program(self, name, text):
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)

    def pack(self, path, files, top="."):
        write_files(self.folder / "tree", files)
        path.parent.mkdir(exist_ok=True)
        with tarfile.open(path, "w:gz") as tar:
            tar.add(self.folder / "tree", top)
        shutil.rmtree(self.folder / "tree")

    def llama(self):
        return library(self.folder / "libllama.so", "void llama_get_memory_breakdown(void) {}")

    def install_ggml(self, version):
        usr = self.folder / "usr"
        shutil.rmtree(usr, ignore_errors=True)
        files = {"lib/libllama.so": self.llama(), "include/llama.h": b""}
        write_files(usr, files | HEADERS | {"lib/libggml-base.so": f"libggml-base.so.{version}"})
        description = (
            f"libdir={usr}/lib\nincludedir={usr}/include\nName: l\nDescription:\nVersion: 1\n"
        )
        write_files(self.folder, {"system/llama.pc": description.encode()})

    def release_ggml(self, version, headers=HEADERS):
        units = {"first.cu": b"const char *label = LABEL;"}
        units["second.cu"] = b'extern "C" int hip_start(); int go = hip_start();'
        files = {"CMakeLists.txt": GGML} | units | headers
        self.pack(self.mirror.folder / f"pool/v{version}.tar.gz", files, f"ggml-{version}")

    def offer_ggml_hip(self, code):
        self.add_program("pacman", PACMAN)
        hip = self.parts / "libamdhip64.so"
        source = code + "int hip_start(void); int go(void) { return hip_start(); }"
        backend = library(self.folder / "libggml-hip.so", source, hip)
        self.pack(self.folder / "offered/ggml-hip", {"usr/lib/ggml/libggml-hip.so": backend})
        kernels = {f"opt/rocm/lib/rocblas/gfx{gpu}.hsaco": b"" for gpu in (906, 1151)}
        self.pack(self.folder / "offered/rocm", kernels | {"opt/rocm/lib/libamdhip64.so": hip})

    def asked(self):
        return (self.folder / "asked").read_text().splitlines()

    def chosen(self, **env):
        return run(["scripts/get-hip", "--addon"], cwd=ROOT, env=self.env | env).stdout.strip()


@pytest.fixture
def host(tmp_path, parts):  # noqa: F811
    with DebianMirror(tmp_path / "mirror", ("forky", "experimental")) as mirror:
        host = OtherHost(tmp_path / "host", mirror, parts)
        host.install_ggml("7.1.0")
        host.release_ggml("7.1.0")
        yield host


def test_an_installed_rocm_builds_the_release_of_the_runtimes_ggml(host):
    assert "it needs ROCm 7.2 or later" in host.fails()
    host.install_rocm(7, 2)
    said = host.succeeds()
    assert said.index("Download: ggml 7.1.0's source") < said.index("Compiling: 100%")
    assert b"amdhsa--gfx1151" in (host.addon / "libggml-hip.so").read_bytes()
    assert (host.chosen(), host.chosen(HIP="no")) == (str(host.addon), "")
    assert host.succeeds() == ""

    host.install_ggml("7.2.0")
    assert "downloading ggml's source failed" in host.fails()
    host.release_ggml("7.2.0")
    (host.folder / "break").touch()
    assert "compiling failed" in host.fails()
    (host.folder / "break").unlink()
    assert "Resuming" in host.succeeds()
    assert host.mirror.downloads == ["v7.1.0.tar.gz", "v7.2.0.tar.gz", "v7.2.0.tar.gz"]


def test_a_release_that_is_not_the_runtimes_source_is_not_built(host):
    host.install_rocm(7, 2)
    host.release_ggml("7.1.0", HEADERS | {"include/ggml.h": b"// other operations\n"})
    assert "ggml.h is not that of ggml's release 7.1.0" in host.fails()


def test_the_runtimes_own_backend_is_enough(host):
    host.install_rocm(7, 2)
    write_files(host.folder, {"usr/lib/ggml/libggml-hip.so": CODE.encode()})
    assert (host.succeeds(), host.chosen(), host.units()) == ("", "", [])


def test_archs_backend_is_unpacked_and_the_launchers_lead_to_it(host, tmp_path):
    host.install_rocm(7, 2)
    host.offer_ggml_hip(CODE)
    assert "Download: up to 1601 MB" in host.succeeds()
    assert host.units() == [] and all(line[:3] in ("-Sp", "-Sw") for line in host.asked())
    assert os.listdir(host.addon / "rocblas") == ["gfx1151.hsaco"]

    build = tmp_path / "build"
    env = host.env | {"MAKEFLAGS": "", "HIP": "auto"}
    env["PKG_CONFIG_PATH"] = run(["pkg-config", "--variable=pc_path", "pkg-config"]).stdout.strip()
    env["PKG_CONFIG_PATH"] = f"{host.folder}/system:{env['PKG_CONFIG_PATH']}"
    run(["make", f"BUILD={build}", build / "with-runtime"], cwd=ROOT, env=env)
    variables = [f"BUILD={BUILD}", f"DESTDIR={tmp_path}", "PREFIX=/usr"]
    run(["make", "--old-file=all", "install", *variables], cwd=ROOT, env=env)
    installed = tmp_path / "usr/libexec/roomd"
    for folder, addon in ((build, host.addon), (installed, installed / "hip")):
        linked = run([folder / "with-runtime", "/bin/sh", "-c", 'ldd "$GGML_BACKEND_PATH"']).stdout
        assert f"{addon}/libamdhip64.so" in linked


def test_archs_backend_without_the_code_gives_way_to_a_build(host):
    host.install_rocm(7, 2)
    host.offer_ggml_hip("")
    host.succeeds()
    assert host.units() == ["first.cu", "second.cu"]
    assert [line for line in host.asked() if "-Sw" in line] == ["-Sw --noconfirm -dd ggml-hip"]


@pytest.mark.parametrize("signed", [True, False])
def test_fedoras_libllama_is_unpacked_because_it_would_install_rocm(host, signed):
    (host.folder / "system/llama.pc").unlink()
    host.add_program("dnf", DNF)
    host.add_program("rpm2archive", "#!/bin/sh\ncat\n")
    host.add_program("rpmkeys", f"#!/bin/sh\necho digests {'signatures ' * signed}OK\n")
    files = {"usr/lib64/libllama.so": host.llama(), "usr/include/llama.h": b""}
    files["usr/lib64/libggml-hip.so"] = CODE.encode()
    host.pack(host.folder / "offered/llama-cpp-devel.rpm", files)
    host.pack(host.folder / "offered/rocblas.rpm", {"usr/lib64/librocblas.so": b""})
    result = host.get()
    assert (result.returncode == 0) == signed, result.stderr
    assert (host.deps / "runtime/usr/lib64/librocblas.so").exists() == signed
    assert not [line for line in host.asked() if "install" in line and "llama" in line]
