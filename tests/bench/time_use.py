"""What the engine's thread spent its time on, which roomd logs at the debug level."""

import re
import time
from collections import Counter

import harness

LOGGING_S = 0.1  # the engine logs once it is idle, just after its last answer


def time_uses(server):
    """The totals so far. Empty for any other server."""
    totals = Counter()
    if not isinstance(server, harness.Roomd):
        return totals
    time.sleep(LOGGING_S)
    for line in re.findall("time since idle: (.*)", server.log):
        for use, times, taken_ms in re.findall(r"(\w+) (\d+) in ([\d.]+) ms", line):
            totals.update({f"{use}, times": int(times), f"{use}, ms": float(taken_ms)})
    return totals
