"""A small unsigned Debian mirror on loopback, for the real apt to fetch from."""

import functools
import hashlib
import shutil
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .programs import run


class Files(SimpleHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        if name in self.server.withheld:
            return self.send_error(404)
        if "/pool/" in self.path:
            self.server.downloads.append(name)
        super().do_GET()

    def log_message(self, *_):
        pass


def write_files(folder, files):
    """A Path is copied, a str is a symlink's target, and bytes are a file's content."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copy(content, path)
        elif isinstance(content, str):
            path.symlink_to(content)
        else:
            path.write_bytes(content)


def stanza(fields):
    return "".join(f"{name}: {value}\n" for name, value in fields.items() if value) + "\n"


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class DebianMirror(ThreadingHTTPServer):
    """`downloads` lists the packages that were fetched, and those in `withheld` are not found.
    `env` leads the set-up scripts here."""

    def __init__(self, folder, suites):
        super().__init__(("127.0.0.1", 0), functools.partial(Files, directory=folder))
        self.folder, self.downloads, self.withheld = folder, [], set()
        self.indexes = {suite: {"Packages": {}, "Sources": {}} for suite in suites}
        (folder / "pool").mkdir(parents=True)
        direct = 'Acquire::http::Proxy::127.0.0.1 "DIRECT";'
        unsigned = "Acquire::AllowInsecureRepositories true; APT::Get::AllowUnauthenticated true;"
        (folder / "strict.conf").write_text(direct)
        (folder / "trusting.conf").write_text(direct + unsigned)
        self.env = {
            "DEBIAN_MIRROR": f"http://127.0.0.1:{self.server_port}/",
            "APT_CONFIG": str(folder / "trusting.conf"),
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, suite, name, version="1", files=None, **fields):
        fields = {"Package": name, "Version": version, "Architecture": "amd64"} | fields
        tree, package = self.folder / "tree", self.folder / f"pool/{name}_{version}_amd64.deb"
        write_files(tree, {"DEBIAN/control": stanza(fields).encode(), **(files or {})})
        run(["dpkg-deb", "-Znone", "--nocheck", "--build", tree, package])
        shutil.rmtree(tree)
        where = {"Filename": f"pool/{package.name}", "Size": package.stat().st_size}
        self.indexes[suite]["Packages"][name] = fields | where | {"SHA256": digest(package)}

    def add_source(self, suite, name, version, files):
        tree = self.folder / "tree"
        archive = self.folder / f"pool/{name}_{version.partition('-')[0]}.orig.tar.gz"
        write_files(tree, files)
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(tree, name)
        shutil.rmtree(tree)
        self.indexes[suite]["Sources"][name] = {
            "Package": name,
            "Version": version,
            "Directory": "pool",
            "Checksums-Sha256": f"\n {digest(archive)} {archive.stat().st_size} {archive.name}",
        }

    def publish(self):
        for suite, indexes in self.indexes.items():
            top, sums = self.folder / "dists" / suite, ""
            for name in ("main/binary-amd64/Packages", "main/source/Sources"):
                stanzas = indexes[Path(name).name].values()
                write_files(top, {name: "".join(map(stanza, stanzas)).encode()})
                sums += f"\n {digest(top / name)} {(top / name).stat().st_size} {name}"
            release = {
                "Suite": suite,
                "Date": "Thu, 01 Jan 2015 00:00:00 UTC",
                "NotAutomatic": "yes" if suite == "experimental" else "",
                "Components": "main",
                "Architectures": "amd64",
                "SHA256": sums,
            }
            (top / "Release").write_text(stanza(release))
