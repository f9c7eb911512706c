"""The seeded simulation of tests/sim, and proof that it sees the faults that it looks for."""

import json
import os
from collections import Counter

import pytest

from harness import BUILD, ROOT, run


def test_a_million_events_break_no_promise():
    total = Counter()
    for seed in (1, 2, 3):  # each pair of hosts that are bound by limit, host and gtt
        total.update(json.loads(run([BUILD / "tests/sim", seed, 334_000], timeout=900).stdout))
    assert total["events"] >= 1_000_000
    assert min(total.values()) > 100, total


PLANTED_BUGS = {
    "pending is forgotten": (
        "budget/budget.c",
        " - term->pending_bytes;",
        ";",
        "over-commit|wrong figure",
    ),
    "a late term drops out": (
        "budget/budget.c",
        "if (required_bytes > 0 && budget->terms[term].state == READING_LATE)",
        "if (false)",
        "admission on a late counter",
    ),
    "a model that has lent its room takes requests": (
        "core/requests.c",
        "if (holder_is_closed(holder) ||",
        "if ((holder_is_closed(holder) && !holder->run.borrower) ||",
        "over-commit",
    ),
    "memory is credited before it is back": (
        "core/make_room.c",
        "soon.bytes[term] = MIN(soon.bytes[term], 0);",
        ";",
        "over-commit",
    ),
    "a crashed engine stays in the ledger": (
        "core/engines.c",
        "holder->run.state = lags ? RUN_RELEASING : RUN_GONE;",
        "holder->run.state = lags && holder->run.model->failure.kind ? RUN_STUCK : RUN_RELEASING;",
        "leaked reservation",
    ),
    "a failed load tells nobody": (
        "core/engine_failure.c",
        "if (request->holder != holder)",
        "if (request->holder != holder || !request->granted)",
        "assertion",
    ),
    "an unload is never answered": (
        "core/loads.c",
        "if (!pending)",
        "if (false)",
        "unanswered request",
    ),
    "every idle model is evicted": (
        "core/make_room.c",
        "if (!fits(budget, asker, *credit, &without))",
        "if (true)",
        "pointless eviction",
    ),
    "models are evicted though it will not fit": (
        "core/make_room.c",
        "if (choose(&budget, asker, &soon, &victims)) {",
        "if (choose(&budget, asker, &soon, &victims) || victims.count) {",
        "pointless eviction",
    ),
    "an idle model is evicted where it could shrink": (
        "core/reshape.c",
        "holder->run.step < model_text_step(holder->run.model);",
        "false;",
        "pointless eviction|wrong figure|refusal of what fits",
    ),
    "a model evicts for its extra": (
        "core/loads.c",
        "room_made_for(core, &budget, &asker, aside);",
        "room_idle_credit(core, &budget, &asker);",
        "pointless eviction",
    ),
    "no room is kept for a model that shrinks": (
        "core/core.c",
        "{.promised = reshape_kept(core)};",
        "{0};",
        "over-commit",
    ),
    "what is in use is also pending": (
        "core/ledger.c",
        "holder->need.device_bytes - seen->gtt_bytes - seen->vram_bytes",
        "holder->need.device_bytes - seen->gtt_bytes / 2",
        "wrong figure|refusal of what fits|pointless eviction",
    ),
    "reclaimed file pages count as a peak": (
        "core/ledger.c",
        "usage->peak_host_bytes - reclaimed_bytes",
        "usage->peak_host_bytes",
        "leaked reservation",
    ),
    "late frees are not waited for": (
        "core/engines.c",
        "lags ? RUN_RELEASING : RUN_GONE;",
        "RUN_GONE;",
        "refusal of what fits",
    ),
    "room is made for a vocabulary": (
        "core/vocabulary.c",
        "room_as_is(core, &asker, aside);",
        "{0}; room_seek(core, request, &asker, &(struct set_aside){0}, &verdict);",
        "pointless eviction",
    ),
    "a busy model counts as idle": (
        "core/make_room.c",
        " && holder->run.grants == 0 &&",
        " &&",
        "cut off|wrong figure",
    ),
    "each name loads a copy": (
        "core/models.c",
        "spec->what_if ? NULL : find_by_key(core, spec->key);",
        "spec->settings->priority ? NULL : find_by_key(core, spec->key);",
        "second copy",
    ),
    "only the first name's priority counts": (
        "core/models.c",
        "MAX(all.priority, settings->priority)",
        "first->settings->priority",
        "pointless eviction|wrong figure",
    ),
    "a reload leaves the old reserve": (
        "core/core.c",
        "core->policy.host_reserve_bytes = config->host_reserve_bytes;",
        "if (!config->generation) core->policy.host_reserve_bytes = config->host_reserve_bytes;",
        "over-commit|wrong figure|refusal of what fits|pointless eviction",
    ),
    "a reload leaves the old version loaded": (
        "core/auto_unload.c",
        "if (!superseded && (ttl_ms == 0 ||",
        "if ((ttl_ms == 0 ||",
        "stale engine",
    ),
    "a request from before a reload undoes it": (
        "core/models.c",
        " && spec->generation >= core->config->generation;",
        ";",
        "stale engine|pointless eviction",
    ),
    "a context never shrinks to its minimum": (
        "core/models.c",
        "while (min_context > 0 && ",
        "while (false && ",
        "refusal of what fits|wrong figure",
    ),
    "any context may shrink": (
        "core/models.c",
        "while (min_context > 0 && ",
        "while (",
        "short context|wrong figure",
    ),
    "an engine that is cut off is replaced in mid-answer": (
        "core/reshape.c",
        "!holder->run.cut_off || holder->run.grants ||",
        "!holder->run.cut_off ||",
        "cut off",
    ),
    "a model that fits is split": (
        "core/loads.c",
        "    if (room == ROOM_NOW) {",
        "if (room == ROOM_NOW && split_is_possible(model)) split_begin(core, request, aside);"
        "else if (room == ROOM_NOW) {",
        "needless split",
    ),
    "a split reserves only its dry run": (
        "core/split.c",
        "loads_asker(request, holder->run.split_step->total);",
        "loads_asker(request, holder->need);",
        "over-commit",
    ),
    "an idle split keeps the peer's room": (
        "core/split.c",
        "bool again = failure->retryable &&",
        "bool again = false &&",
        "refusal of what fits",
    ),
    "a peer's refusal tells nobody": (
        "core/split.c",
        "            pass_on(core, request, failure);",
        "            request->holder = NULL;",
        "unanswered request",
    ),
    "an offer to the peer leaves out idle models": (
        "core/peer_offer.c",
        "room_with(&budget, &idle);",
        "room_with(&budget, &(struct charge){0});",
        "wrong figure",
    ),
    "room is offered on a late counter": (
        "core/peer_offer.c",
        "if (budget_is_late(&budget))",
        "if (false)",
        "admission on a late counter",
    ),
    "a loan outlives its borrower": (
        "core/leases.c",
        "if (!holder_is_lease(holder) || core->now_ms <",
        "if (holder->kind != HOLDER_LEASE || core->now_ms <",
        "leaked reservation",
    ),
    "an RPC server may outgrow its loan": (
        "core/lending.c",
        "if (held_bytes <= need_total_bytes(holder->need))",
        "if (true)",
        "over-commit",
    ),
    "an RPC server's late frees are not waited for": (
        "core/lending.c",
        "(overdue || ledger_is_back(core, holder))",
        "true",
        "refusal of what fits",
    ),
    "a grant is not counted": (
        "core/requests.c",
        "holder->run.grants++;",
        "holder->run.grants = 1;",
        "assertion",
    ),
    "an engine that is gone is never collected": (
        "core/engines.c",
        "if (holder->run.state != RUN_GONE || holder->run.grants > 0 || holder->run.suspect)",
        "if (true)",
        "assertion",
    ),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("bug", PLANTED_BUGS)
def test_it_catches_a_planted_bug(bug, tmp_path):
    name, right, wrong, violations = PLANTED_BUGS[bug]
    source = (ROOT / "admission" / name).read_text()
    assert source.count(right) == 1
    mutant = tmp_path / "mutant.c"
    mutant.write_text(source.replace(right, wrong))
    objects = [*(BUILD / "obj/tests/sim").glob("*.o"), BUILD / "obj/daemon.a"]
    compiler = [os.environ.get("CC", "cc"), "-std=c11", "-D_GNU_SOURCE", f"-I{ROOT}"]
    run([*compiler, mutant, *objects, "-lunistring", "-lm", "-o", tmp_path / "sim"])

    for seed in (2, 1, 3):
        result = run([tmp_path / "sim", seed, 334_000], check=False)
        if result.returncode:
            break

    found = "assertion" if "Assertion" in result.stderr else result.stdout.partition(":")[0]
    assert found in violations.split("|"), result
