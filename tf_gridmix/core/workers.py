"""Independent random streams for the copies of a layer in worker processes."""

import multiprocessing
import os
import threading
from typing import NamedTuple, Self

from . import compat
from .random_numbers import hash_text


class _CurrentProcess:
    """Per-process state. `pid` is cached because `torch.compile` cannot trace `os.getpid`."""

    def __init__(self) -> None:
        self.reset_state()

    def reset_state(self) -> None:
        self.pid, self.counter_lock = os.getpid(), threading.RLock()


CURRENT_PROCESS = _CurrentProcess()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=CURRENT_PROCESS.reset_state)


class Origin(NamedTuple):
    """The process that created a layer."""

    pid: int
    depth: int  # The length of its lineage.
    next_child_index: (
        int  # At that moment, so that earlier children do not change the layer's workers' seeds.
    )

    @classmethod
    def from_current_process(cls) -> Self:
        if compat.is_importing_parent_script():  # The parent created the same layer, with the same seed.
            return cls(0, 0, 0)
        return cls(CURRENT_PROCESS.pid, len(compat.get_process_lineage()), compat.get_next_child_index())

    @property
    def is_current_process(self) -> bool:
        return self.pid == CURRENT_PROCESS.pid

    @property
    def is_parent_process(self) -> bool:
        parent = multiprocessing.parent_process()
        return compat.is_importing_parent_script() or (parent is not None and parent.pid == self.pid)

    def compute_seed_offset(self) -> int:
        """Return 0 in the creating process, and a distinct, repeatable value in each of its workers.

        Data loaders start new workers for each epoch, which therefore get new values.
        """
        if self.is_current_process:
            return 0
        lineage = compat.get_process_lineage()[self.depth :]
        if not lineage:  # A bare `os.fork`.
            return hash_text(f"pid {CURRENT_PROCESS.pid}")
        return hash_text(f"worker {lineage[0] - self.next_child_index} {lineage[1:]}")
