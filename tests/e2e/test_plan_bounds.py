"""A plan is never under the peak, and at most 5% and 256 MiB over it."""

import pytest

from harness.driver import FORKED, Driver
from harness.machine import MIB
from harness.programs import run, with_runtime
from harness.tensors import with_tensors

pytestmark = pytest.mark.unsanitized

PARTS = ("weights", "kv", "compute")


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
