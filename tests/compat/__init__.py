"""What released versions offered, and how to observe the same of any build.

A build is observed as facts: for each named probe, a set of short lines such as `status 200` or
`.usage.total_tokens: number`. A later build may add facts, and must keep all that were recorded.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
RELEASES = FOLDER / "releases"
