"""A plan is never under the peak, and at most 5% and 256 MiB over it."""

import os
from pathlib import Path

import pytest

from harness import BUILD
from harness.driver import FORKED, Driver
from harness.machine import GIB, MIB
from harness.models import write_architectures
from harness.programs import run, with_runtime
from harness.room import ask, events, model, plan
from harness.tensors import with_tensors

pytestmark = pytest.mark.unsanitized

PARTS = ("weights", "kv", "compute")
TABLE = "per_layer_token_embd.weight"


def measure(path, context, **settings):
    """The bytes of the dry run, of the real buffers, of the plan and of the peak."""
    with Driver(prefix=FORKED, path=path, context=context, **settings) as engine:
        step = engine.expect("planned")["steps"][0]
        held = engine.send(f"load {context}").expect("ready")["buffers"]["host"]
        engine.send("generate 40").expect("done")
        peak = engine.send("stop").expect("exited")["peak_rss_bytes"]
    return sum(step[part]["host"] for part in PARTS), held, step["total"]["host"], peak


@pytest.mark.parametrize("kind", ["dense", "swa", "hybrid"])
def test_the_plan_is_close_above_the_peak(make_model, kind):
    """The cache is most of this peak, so a plan that counted it wrongly would pass a bound."""
    path = make_model("deep", kind=kind, layers=32 if kind == "dense" else 64)
    _, _, planned, peak = measure(path, 8192, parallel=8, kv_per_slot=1)
    assert 512 * MIB < peak <= planned <= peak * 1.05 + 256 * MIB


@pytest.mark.parametrize("options", [{}, {"quantized": True}], ids=["shared", "repacked"])
def test_the_dry_run_counts_tied_weights_as_the_load_does(make_model, tmp_path, options):
    untied = make_model("wide", width=256, vocab=20000, **options)
    tied = with_tensors(untied, tmp_path / "tied.gguf", {"output.weight": None})
    assert tied.stat().st_size < untied.stat().st_size * 0.6
    dry, held, planned, peak = measure(tied, 512)
    assert dry == held
    assert peak <= planned <= peak * 1.05 + 256 * MIB


@pytest.mark.parametrize("kind", ["hybrid", "recurrent"])
def test_the_dry_run_counts_a_graph_with_empty_views_as_the_load_does(make_model, kind):
    path = make_model("stateful", kind=kind)
    assert int(run(with_runtime("tests/tools/worker/count_empty_views", path)).stdout) > 0
    dry, held, planned, peak = measure(path, 512, parallel=1)
    assert dry == held
    assert peak <= planned <= peak * 1.05 + 256 * MIB


@pytest.fixture(scope="module")
def small_table(tmp_path_factory):
    (path,) = write_architectures(tmp_path_factory.mktemp("table"), "--arch", "qwen4exp")
    return path


@pytest.mark.parametrize("load_mode", ["buffered", "direct"])
def test_a_lookup_table_stays_on_disk_and_out_of_the_plan(roomd, small_table, tmp_path, load_mode):
    rows = 4 * GIB // (64 * 4)
    large = with_tensors(small_table, tmp_path / "large.gguf", {TABLE: (64, rows)})
    server = roomd(large, memory_limit="1GiB", load_mode=load_mode)

    ask(server, "large", prompt=[1, 2, 3]).read().expect()

    breakdown = plan(server, "large")["breakdown"]
    assert 0.9 < breakdown["weights"]["host_bytes"] / os.path.getsize(small_table) < 1.1
    assert breakdown["overhead"]["host_bytes"] > 4 * GIB / 16, "no page cache is left for it"
    shown = " ".join(run([BUILD / "roomctl", "--url", server.url, "plan", "large"]).stdout.split())
    assert "lookup table of 4.00 GiB stays on disk. The overhead includes 512.0 MiB" in shown
    entry = model(server, "large")
    assert str(large) in Path(f"/proc/{entry['pid']}/maps").read_text()
    assert entry["peak_host_bytes"] < 128 * MIB
    assert not events(server, "plan_raised")
