"""The plan against real allocation, for a tiny model of every architecture that libllama has."""

import shutil

import pytest

from harness.driver import FORKED, Driver
from harness.facts import compare
from harness.models import write_architectures

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized]

PARTS = ("weights", "kv", "compute")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("architectures")
    yield write_architectures(folder)
    shutil.rmtree(folder)


def plan_and_load(path, parallel):
    """The plan's step, the buffers really allocated and the peak; None if roomd cannot serve it."""
    with Driver(prefix=FORKED, path=path, context=1024, parallel=parallel) as engine:
        report = engine.expect("planned", "failed")
        if report["kind"] == "failed":
            assert "models are not supported" in report["message"]
            return None
        held_bytes = engine.send("load 1024").expect("ready")["buffers"]["host"]
        peak_bytes = engine.send("stop").expect("exited")["peak_rss_bytes"]
    return report["steps"][0], held_bytes, peak_bytes


def test_the_dry_run_equals_real_allocation_or_the_plan_covers_its_miss(models):
    results = {path.stem: plan_and_load(path, 2) for path in models}
    results = {name: result for name, result in results.items() if result}
    assert len(results) > 100
    missed = set()
    for name, (step, held_bytes, peak_bytes) in results.items():
        miss_bytes = held_bytes - sum(step[part]["host"] for part in PARTS)
        # The overhead has a third of the compute buffers for this.
        assert miss_bytes <= step["compute"]["host"] / 3, name
        assert peak_bytes <= step["total"]["host"] <= peak_bytes * 1.05 + (256 << 20), name
        if miss_bytes:
            missed.add(name)
    assert missed <= {"minimax-01-moe"}


@pytest.mark.parametrize("name", ["glm5-next-moe", "qwen4exp-moe", "qwen35-dense", "mamba-dense"])
def test_many_recurrent_sequences_leave_the_rest_of_the_overhead_whole(models, name):
    (path,) = (path for path in models if path.stem == name)
    spare_bytes = {}
    for parallel in (2, 4, 16):
        step, held_bytes, _ = plan_and_load(path, parallel)
        spare_bytes[parallel] = step["total"]["host"] - held_bytes
    assert min(spare_bytes.values()) >= spare_bytes[2] * 0.98, spare_bytes


def test_the_facts_that_the_daemon_reads_are_libllamas(models):
    differing = {facts["architecture"]: names for facts, names in compare(*models) if names}
    # libllama keeps a state for these two, of which their tensors' names show nothing.
    assert differing == {"deepseek4": {"window", "keeps_state"}, "minimax-01": {"keeps_state"}}
