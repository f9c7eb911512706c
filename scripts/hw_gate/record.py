"""The versions that passed, where `roomctl doctor` looks for them."""

import datetime
import json
import os
from pathlib import Path

from .daemon import Json

FORMAT_VERSION = 1


def default_state_dir() -> Path:
    """As roomd's own."""
    xdg = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (xdg if xdg.is_absolute() else Path.home() / ".local/state") / "roomd"


def path_of(state_dir: Path, backend: str) -> Path:
    return state_dir / "validated" / f"{backend}.json"


def write(state_dir: Path, backend: str, versions: Json) -> None:
    path = path_of(state_dir, backend)
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    record = {"version": FORMAT_VERSION, "date": str(datetime.date.today()), "versions": versions}
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps(record, indent=2) + "\n")
    draft.replace(path)


def withdraw(state_dir: Path, backend: str, versions: Json) -> None:
    """Versions that have now failed are not validated. A record of others still says what was."""
    path = path_of(state_dir, backend)
    try:
        recorded = json.loads(path.read_text())["versions"]
    except (OSError, ValueError, LookupError, TypeError):
        return
    if recorded == versions:
        path.unlink()
