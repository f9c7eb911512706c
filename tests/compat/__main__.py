"""Records the build in $ROOMD_BUILD as a release: `make record-release NAME=...`."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from compat import FOLDER, RELEASES, facts, observe_http, observe_programs, stored

ROUNDS = 3  # a fact that depends on timing is left out unless every round shows it


def record_facts(out, scratch):
    for observer in (observe_http, observe_programs):
        rounds = [observer.observe(Path(tempfile.mkdtemp(dir=scratch))) for _ in range(ROUNDS)]
        for area, probes in rounds[0].items():
            steady = {p: set.intersection(*(each[area][p] for each in rounds)) for p in probes}
            facts.write(out / f"{area}.txt", steady)


def record_stored(out, scratch):
    config = (FOLDER / "every_setting.conf").read_text()
    unused = observe_programs.setting_names() - set(re.findall(r"^(\w+) =", config, re.MULTILINE))
    if unused:
        sys.exit(f"add these to every_setting.conf: {', '.join(sorted(unused))}")
    with stored.start(Path(tempfile.mkdtemp(dir=scratch)), config) as server:
        server.get("/models/tiny/plan", **stored.KEY).expect()
        for lease in stored.LEASES:
            path = "/leases/" + server.post("/leases", lease, **stored.KEY).expect(201)["id"]
            server.request("PUT", path, stored.HELD, **stored.KEY).expect()
    (out / "roomd.conf").write_text(config.partition("\n")[2])
    shutil.copyfile(server.state_dir / "leases.json", out / "leases.json")
    shutil.copytree(server.state_dir / "plans", out / "plans", copy_function=shutil.copyfile)


def main(name):
    if (RELEASES / name).exists():
        sys.exit(f"{name} is recorded already, and a release's record does not change")
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "record"
        out.mkdir()
        record_stored(out, scratch)
        record_facts(out, scratch)
        shutil.copytree(out, RELEASES / name)


if len(sys.argv) != 2:
    sys.exit(__doc__)
main(sys.argv[1])
