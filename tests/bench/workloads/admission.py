"""How quickly admission answers: a refusal from a cached plan, and /health during a load."""

import http.client
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from bench.case import Case
from harness import room


def timed_ms(connection, status, method, path, body=None):
    start_s = time.perf_counter()
    connection.request(method, path, body)
    response = connection.getresponse()
    response.read()
    assert response.status == status, response.status
    return 1000 * (time.perf_counter() - start_s)


def figures(name, times_ms):
    return {
        f"{name}, median µs": 1000 * statistics.median(times_ms),
        f"{name}, p99 µs": 1000 * statistics.quantiles(times_ms, n=100)[-1],
    }


def measure(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    need_bytes = room.plan(server, "bench")["required_bytes"]
    health_ms = []
    with ThreadPoolExecutor() as pool:
        while len(health_ms) < 1000:
            load = pool.submit(room.load, server, "bench")
            while not load.done():
                health_ms.append(timed_ms(connection, 200, "GET", "/health"))
                time.sleep(0.001)
            load.result().expect()
            server.post("/models/bench/unload").expect()

    time.sleep(6)  # past release_timeout, so that the refusal is the only thing going on
    budget = room.budget(server)
    side = "device" if budget["device"]["backend"] != "cpu" else "host"
    room.lease(server, **{side: budget["headroom_bytes"] - need_bytes // 2}).expect(201)
    body = json.dumps({"model": "bench", "messages": [{"role": "user", "content": "Hi"}]}).encode()
    refusal_ms = [
        timed_ms(connection, 503, "POST", "/v1/chat/completions", body) for _ in range(2000)
    ]
    return figures("refusal", refusal_ms) | figures("/health in a load", health_ms)


def cases(setup):
    yield Case("admission", {"roomd": setup.roomd(setup.model())}, measure)
