"""The real model that can see, which `make test` fetches."""

from .programs import DEPS

MODEL = DEPS / "test-models/SmolVLM-256M-Instruct.gguf"
PROJECTOR = MODEL.with_name(f"mmproj-{MODEL.name}")
