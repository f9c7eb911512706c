"""Starts real servers and talks to them. docs/dev/testing.md has examples.

All that is exported here needs only the standard library, because the benchmarks use it too.
"""

from .client import Client, Event, Response, Stream
from .models import (
    EMBEDDING_MODEL,
    END_OF_TURN,
    REAL_MODEL,
    RERANK_MODEL,
    link_model,
    write_model,
)
from .programs import BUILD, DEPS, ROOT, run, wait_until, with_runtime
from .servers import LlamaServer, Roomd, Server, free_port

__all__ = [
    "BUILD",
    "DEPS",
    "EMBEDDING_MODEL",
    "END_OF_TURN",
    "REAL_MODEL",
    "RERANK_MODEL",
    "ROOT",
    "Client",
    "Event",
    "LlamaServer",
    "Response",
    "Roomd",
    "Server",
    "Stream",
    "free_port",
    "link_model",
    "run",
    "wait_until",
    "with_runtime",
    "write_model",
]
