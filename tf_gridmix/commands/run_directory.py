"""Output directories that are written atomically, and never mix the results of different settings."""

import json
import platform
import re
import sys
from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import filelock

from .. import __version__
from ..reports.page import Page, Result
from ..utils.atomic import write_atomically
from ..utils.hashing import hash_json
from .migration import IMPLIED_SETTINGS, migrate_format_1

FORMAT_VERSION = 2


def sanitize_file_name(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", text)[:60]


def read_results(path: Path, command: str) -> dict[str, Any]:
    """Return the `results.json` that `command` wrote at `path`, or in that directory, migrated."""
    path = path / "results.json" if path.is_dir() else path
    try:
        results = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot read the results in {path}: {error}") from error
    if not isinstance(results, dict) or results.get("command") != command:
        raise ValueError(f"{path} was not written by `tf-gridmix {command}`. Choose another directory.")
    if results.get("format_version") == 1:
        results = migrate_format_1(results)
    if results.get("format_version") != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {results.get('format_version')}, and this release reads "
            f"1 to {FORMAT_VERSION}. Upgrade tf-gridmix, or choose another directory."
        )
    return results


def get_versions() -> dict[str, str]:
    """Return the versions of Python and of the loaded libraries that affect results."""
    libraries = {"numpy": "numpy", "pillow": "PIL", "keras": "keras", "keras-tuner": "keras_tuner"}
    if keras := sys.modules.get("keras"):
        libraries[keras.config.backend()] = keras.config.backend()
    loaded = {name: sys.modules[module] for name, module in libraries.items() if sys.modules.get(module)}
    found = {
        name: getattr(module, "__version__", None) or metadata.version(name)
        for name, module in loaded.items()
    }
    return {"python": platform.python_version(), "tf-gridmix": __version__, **found}


def _format_json(results: dict[str, Any]) -> str:
    """Return indented JSON with each list of numbers on one line."""
    text = json.dumps(results, indent=1, allow_nan=False)
    return (
        re.sub(r"\[\n[-+\d.e,\s]+\]", lambda match: "".join(match[0].split()).replace(",", ", "), text) + "\n"
    )


class RunDirectory:
    """A command's directory, locked by one process. `results` is what it has finished so far.

    Stored results are reused only if their settings equal `settings`, apart from `unchecked_keys`.

    Attributes:
        is_model_unverified: Whether the stored runs predate `model_fingerprint`, so that only the model's
            layout could be compared.
    """

    def __init__(
        self,
        out: str | Path | None,
        command: str,
        label: str,
        settings: dict[str, Any],
        resume: bool = True,
        unchecked_keys: Collection[str] = (),
    ) -> None:
        self._resume, settings = resume, json.loads(json.dumps(settings))
        self._unchecked_keys, self.is_model_unverified = unchecked_keys, False
        # Without the implied settings, so that a command finds the directory that it wrote in format 1.
        identity = {
            key: value for key, value in settings.items() if (key, value) not in IMPLIED_SETTINGS.items()
        }
        self.path = Path(out or f"runs/{command}-{sanitize_file_name(label)}-{hash_json(identity)}")
        self.results: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "command": command,
            "settings": settings,
        }
        self.results["versions"] = get_versions()
        self._lock = filelock.FileLock(self.path / ".lock", timeout=0, thread_local=False)

    def __enter__(self) -> Self:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise ValueError(
                f"Another run is using {self.path}. Wait for it, or choose another directory."
            ) from None
        try:
            if (self.path / "results.json").exists():
                stored = read_results(self.path, self.results["command"])
                if self._resume:
                    requested = self.results["settings"]
                    if "model_fingerprint" in requested and "model_fingerprint" not in stored["settings"]:
                        self.is_model_unverified = True
                        stored["settings"]["model_fingerprint"] = requested["model_fingerprint"]
                    unchecked = {key: requested[key] for key in self._unchecked_keys}
                    self.require_same_settings(stored["settings"] | unchecked, requested)
                    self.results = stored
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def require_same_settings(
        self, stored: dict[str, Any], requested: dict[str, Any], prefix: str = ""
    ) -> None:
        changes = [
            f"{prefix}{key} was {stored.get(key)} and is now {requested.get(key)}"
            for key in {**stored, **requested}
            if stored.get(key) != requested.get(key)
        ]
        if changes:
            raise ValueError(
                f"{self.path} holds results with other settings: {'; '.join(changes)}. "
                "Repeat those settings to extend it, or choose another directory with --out."
            )

    def save(self) -> None:
        before, now = self.results["versions"], get_versions()
        if any(now.get(name, version) != version for name, version in before.items()):
            self.results.setdefault("earlier_versions", []).append(before)
        self.results["versions"] = now
        with write_atomically(self.path / "results.json") as path:
            path.write_text(_format_json(self.results), "utf-8")

    def finish(self, page: Page) -> Result:
        self.save()
        with write_atomically(self.path / "report.html") as path:
            path.write_text(page.render_html(), "utf-8")
        return Result(self.results, page, self.path)
