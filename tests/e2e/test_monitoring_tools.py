"""/metrics and the alert rules against promtool, and /openapi.json against schemathesis."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import DEPS, ROOT, run
from harness.facts import with_infill
from harness.room import ask, lease

pytestmark = pytest.mark.monitoring

PROMTOOL = shutil.which("promtool") or DEPS / "promtool/promtool"
CHECKS = [
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "unsupported_method",
    "use_after_free",
    "ensure_resource_availability",
]


def test_promtool_accepts_the_metrics(roomd, tiny_model):
    server = roomd()
    server.add_model(tiny_model, 'a"b\\c')
    ask(server, 'a"b\\c').read().expect()
    lease(server, host=1).expect(201)
    run([PROMTOOL, "check", "metrics"], input=server.get("/metrics").text)


def test_promtool_accepts_and_tests_the_rules():
    run([PROMTOOL, "check", "rules", ROOT / "config/alerts.yml"])
    run([PROMTOOL, "test", "rules", ROOT / "tests/alerts/alerts_test.yml"])


def pin_models(document, generator):
    """Generated names would only ever get a 404, so each route is given a model that it can run."""
    schemas = document["components"]["schemas"]
    own = {"EmbeddingRequest": "all-MiniLM-L6-v2", "RerankRequest": "ms-marco-MiniLM-L6-v2"}
    own["OllamaEmbedRequest"] = own["EmbeddingRequest"]
    for name in ("CompletionOptions", "ResponseRequest", "Conversation", "OllamaOptions", *own):
        for part in schemas[name].get("allOf", [schemas[name]]):
            if "model" in part.get("properties", {}):
                part["properties"]["model"] = {"const": own.get(name, generator)}
    # A valid request may wait for a day.
    schemas["LeaseChange"]["properties"]["wait_seconds"] = {"const": 0}


def pin_leases(document, server):
    """Only by luck would a generated sequence reach each method with the id of a lease."""
    for operation in document["paths"]["/leases/{id}"].values():
        held = server.post("/leases", {"name": "job", "host_bytes": 1, "ttl_seconds": 3600})
        example = {"example": held.expect(201)["id"]}
        operation["parameters"] = [document["components"]["parameters"]["Lease"] | example]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("room", ["16GiB", "1MiB"])
def test_answers_match_the_document(
    roomd, make_model, embedding_model, rerank_model, tmp_path, room
):
    path = tmp_path / "SmolLM2-135M-Instruct.gguf"  # the examples' name
    generator = with_infill(make_model("plain", context=256), path)
    server = roomd(generator, embedding_model, rerank_model, memory_limit=room)
    document = server.get("/openapi.json").expect()
    pin_models(document, generator.stem)
    pin_leases(document, server)
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    phases = "examples,fuzzing,stateful" if room == "16GiB" else "examples"
    program = Path(sys.executable).with_name("schemathesis")
    options = ["--url", server.url, "--checks", ",".join(CHECKS), "--phases", phases]
    options += ["--max-examples", 20, "--seed", 1, "--request-timeout", 120]
    options += ["--suppress-health-check", "all"]
    run([program, "run", "openapi.json", *options], cwd=tmp_path, timeout=800)

    # A refusal is a 503, so schemathesis's own check for server errors does not apply.
    counted = r'roomd_http_requests_total{method="(\w+)",route="(\S+)",status="(\d+)"}'
    seen = set(re.findall(counted, server.get("/metrics").text))
    assert not [answer for answer in seen if answer[2] in ("500", "502", "504")]
    if room == "1MiB":
        assert ("POST", "/v1/messages", "503") in seen
        return
    succeeded = {(method.lower(), route) for method, route, status in seen if status[0] == "2"}
    for path, methods in document["paths"].items():
        for method in methods:
            assert (method, path.replace("{id}", "*")) in succeeded
