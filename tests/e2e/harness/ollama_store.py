"""An Ollama store on disk, laid out as Ollama writes it."""

import hashlib
import json
import os
from pathlib import Path

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
MANIFEST_LIST = "application/vnd.ollama.manifest.list.v2+json"


class OllamaStore:
    def __init__(self, path):
        self.path = Path(path)
        (self.path / "blobs").mkdir(parents=True)
        (self.path / "manifests").mkdir()

    def blob_path(self, layer):
        return self.path / "blobs" / layer["digest"].replace(":", "-")

    def blob(self, content, media_type):
        """`content` is a file's path, a text, or a value to store as JSON."""
        if isinstance(content, Path):
            data = content.read_bytes()
        else:
            data = (content if isinstance(content, str) else json.dumps(content)).encode()
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        layer = {"mediaType": media_type, "digest": digest, "size": len(data)}
        if not self.blob_path(layer).exists():
            self.blob_path(layer).write_bytes(data)
        return layer

    def manifest(self, config=None, **layers):
        """Each keyword is a layer's type: model, projector, adapter, params, system, template..."""
        config = {"model_format": "gguf"} | (config or {})
        return {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self.blob(config, "application/vnd.docker.container.image.v1+json"),
            "layers": [
                self.blob(content, f"application/vnd.ollama.image.{kind}")
                for kind, content in layers.items()
            ],
        }

    def place(self, name, tree="manifests", host="registry.ollama.ai"):
        parts = name.replace(":", "/").split("/")
        path = self.path.joinpath(tree, *[host, "library"][: 4 - len(parts)], *parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add(self, name, **layers):
        """Writes a model under `name`, which has a tag, and returns its manifest."""
        manifest = self.manifest(**layers)
        self.place(name).write_text(json.dumps(manifest))
        return manifest

    def add_builds(self, name, **manifests):
        """As Ollama 0.40 does: a link to a list with a manifest for each runner."""
        builds = [self.blob(each, MANIFEST) | {"runner": key} for key, each in manifests.items()]
        listing = {"schemaVersion": 2, "mediaType": MANIFEST_LIST, "manifests": builds}
        link = self.place(name, "manifests-v2", "ollama.com")
        link.symlink_to(os.path.relpath(self.blob_path(self.blob(listing, "")), link.parent))
        return builds
