"""Progress bars that stay readable in a log file."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm.std import TqdmDefaultWriteLock, tqdm


class _ProgressBar(tqdm):
    """Uses only tqdm's thread lock: its process lock would start a resource tracker process."""


_ProgressBar.set_lock(TqdmDefaultWriteLock.th_lock)


def track_progress(
    description: str, items: Iterable[Any] | None = None, *, show: bool = True, **options: Any
) -> Any:
    """Return a transient progress bar on stderr. Outside a terminal it updates every 30 seconds."""
    interval = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30
    timing: dict[str, Any] = {
        "mininterval": interval,
        "maxinterval": interval + 10,
        "delay": min(interval, 5),
    }
    return _ProgressBar(items, description, leave=False, disable=not show, **timing, **options)


def log_message(message: str, show: bool = True) -> None:
    if show:
        _ProgressBar.write(message, sys.stderr)
