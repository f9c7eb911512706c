"""Starts a daemon on a configuration that uses every setting."""

from harness import BUILD, Roomd, write_model
from harness.machine import Machine

KEY = {"headers": {"Authorization": "Bearer key"}}
LEASES = [
    {"name": "träning", "device_bytes": 5 << 30, "host_bytes": 1 << 20, "ttl_seconds": 900},
    {"name": "shard", "device_bytes": 0, "host_bytes": 4096, "ttl_seconds": 600.5},
]
HELD = {"held_device_bytes": 0, "held_host_bytes": 1024}


def start(folder, config, **model_options):
    """Makes the files that the configuration names. No flag hides any of its settings."""
    (folder / "engine").write_text(f"#!/bin/sh\nexec '{BUILD}/roomd-engine' \"$@\"\n")
    (folder / "engine").chmod(0o755)
    (folder / "keys").write_text("key\n")
    (folder / "chat.jinja").write_text("{{ greeting }}{{ messages[0].content }}")
    Machine(folder / "machine").add_gpu()
    write_model(folder / "models/tiny.gguf", **model_options)
    unset = dict.fromkeys(("listen", "models", "state_dir", "backend", "threads", "threads_batch"))
    return Roomd(folder, config=config, **unset)
