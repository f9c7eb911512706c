"""Keys, and what web pages can do to a daemon without one."""

import pytest

from harness import BUILD, run
from harness.answers import COMPLETIONS, completion, error_of

APP = "https://chat.example"
PREFLIGHT = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization, content-type",
}


@pytest.fixture(scope="module")
def locked(module_roomd, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    keys.write_bytes(b"\xef\xbb\xbfsk-first\r\n\r\n# for the laptop\r\n  sk-second ")
    return module_roomd(api_key_file=keys, cors_origins=APP, log_level="debug")


@pytest.fixture(scope="module")
def keyless(module_roomd):
    return module_roomd(cors_origins=APP, allowed_hosts="box.example")


@pytest.mark.parametrize(
    "headers",
    [
        {"Authorization": "Bearer sk-first"},
        {"authorization": "bearer  sk-second", "Host": "any.example"},
        {"x-api-key": "sk-second", "Authorization": "Bearer placeholder"},
    ],
)
def test_keys_are_accepted(locked, headers):
    locked.get("/v1/models", headers=headers).expect()
    assert "sk-" not in locked.log


@pytest.mark.parametrize(
    "key", ["", "sk-firs", "sk-first1", "SK-FIRST", "sk-first x", "# for the laptop", "k" * 600]
)
def test_other_keys_are_refused(locked, key):
    for headers in ({"Authorization": f"Bearer {key}"}, {"x-api-key": key}):
        answer = locked.get("/v1/models", headers=headers)
        error_of(answer, 401, "invalid_api_key")
        assert answer.headers["WWW-Authenticate"] == "Bearer"


def test_only_health_needs_no_key(locked):
    locked.get("/health").expect()
    for path in ("/budget", "/events", "/leases", "/models/x/plan", "/nothing"):
        error_of(locked.get(path), 401, "invalid_api_key")
    error_of(locked.post(COMPLETIONS, completion(prompt="a" * 4_000_000)), 401, "invalid_api_key")


def test_preflight(locked):
    allowed = locked.request("OPTIONS", COMPLETIONS, headers=PREFLIGHT | {"Origin": APP})
    assert (allowed.status, allowed.headers["Access-Control-Allow-Origin"]) == (204, APP)
    assert allowed.headers["Access-Control-Allow-Methods"] == "POST"
    assert allowed.headers["Access-Control-Allow-Headers"] == "authorization, content-type"
    other = locked.request("OPTIONS", COMPLETIONS, headers=PREFLIGHT | {"Origin": APP + ".net"})
    assert (other.status, other.headers["Access-Control-Allow-Origin"]) == (401, None)
    error = locked.get("/budget", headers={"Origin": APP})
    assert (error.status, error.headers["Access-Control-Allow-Origin"]) == (401, APP)


def test_hosts_without_a_key(keyless):
    for host in ("localhost:8151", "127.0.0.1", "[::1]:80", "BOX.example:1"):
        keyless.get("/budget", headers={"Host": host, "Authorization": "Bearer any"}).expect()
    for host in ("other.example", "localhost.example", "127.0.0.1.example:8151"):
        error = error_of(keyless.get("/budget", headers={"Host": host}), 403, "host_not_allowed")
        assert "allowed_hosts" in error["message"]


def test_origins_without_a_key(keyless):
    for origin in (keyless.url, APP):
        keyless.get("/budget", headers={"Origin": origin}).expect()
    for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
        answer = keyless.post("/leases", {}, headers={"Origin": origin})
        assert "cors_origins" in error_of(answer, 403, "origin_not_allowed")["message"]


def check(*flags):
    return run([BUILD / "roomd", "--check-config", *flags], check=False)


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_listening_widely_needs_a_key(tmp_path, address):
    refused = check("--listen", address)
    assert refused.returncode == 78 and "api_key_file" in refused.stderr
    (tmp_path / "keys").write_text("sk-1\n")
    assert check("--listen", address, "--api-key-file", tmp_path / "keys").returncode == 0
    assert check("--listen", address, "--allow-keyless").returncode == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"# none\n", "holds no key"),
        ("sk-1".encode("utf-16"), "not UTF-8"),
        (b"sk-1\nkey = sk-2\n", "keys:2:"),
    ],
)
def test_bad_key_files(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "keys").write_bytes(content)
    result = check("--api-key-file", tmp_path / "keys")
    assert result.returncode == 78 and cause in result.stderr and "sk-" not in result.stderr


@pytest.mark.parametrize("framing", ["Content-Length: 33554432", "Transfer-Encoding: chunked"])
@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("GET /health", 200),
        ("GET /v1/health", 200),
        ("GET /", 200),
        (f"OPTIONS {COMPLETIONS}", 204),
        ("GET /budget", 401),
    ],
)
def test_no_body_is_taken_without_a_key(locked, line, status, framing):
    with locked.connect() as client:
        client.settimeout(20)
        client.sendall(f"{line} HTTP/1.1\r\nOrigin: {APP}\r\n{framing}\r\n\r\n".encode())
        assert client.recv(4096).startswith(b"HTTP/1.1 %d" % status)


def test_another_sites_image_or_link_is_refused_without_a_key(keyless):
    for site in ("cross-site", "same-site"):
        answer = keyless.get("/models/tiny/plan", headers={"Sec-Fetch-Site": site})
        assert "cors_origins" in error_of(answer, 403, "origin_not_allowed")["message"]
        for path in ("/props?model=tiny", "/api/tags", "/requests", "/models/tiny/files"):
            assert keyless.get(path, headers={"Sec-Fetch-Site": site}).status == 403
        keyless.get("/budget", headers={"Sec-Fetch-Site": site, "Origin": APP}).expect()
        assert keyless.get("/", headers={"Sec-Fetch-Site": site}).status == 200
    for site in ("none", "same-origin"):
        keyless.get("/budget", headers={"Sec-Fetch-Site": site}).expect()
