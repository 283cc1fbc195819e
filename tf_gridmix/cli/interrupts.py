"""A Ctrl-C that always stops a command."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

RETRY_SECONDS = 0.5


@contextmanager
def retry_keyboard_interrupt() -> Iterator[None]:
    """Re-raise KeyboardInterrupt until it propagates: a finaliser or a bare `except` swallows it."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    done, repeated = threading.Event(), False

    def repeat_interrupt() -> None:
        nonlocal repeated
        while not done.wait(RETRY_SECONDS):
            repeated = True
            _thread.interrupt_main()

    repeater = threading.Thread(target=repeat_interrupt, daemon=True)

    def handle_sigint(*_: object) -> None:
        nonlocal repeated
        is_repeat, repeated = repeated, False
        if repeater.ident is None:
            repeater.start()
        # Only a second SIGINT from the user may interrupt the clean-up.
        if not (is_repeat and isinstance(sys.exception(), KeyboardInterrupt)):
            raise KeyboardInterrupt

    def report_unless_interrupt(unraisable: Any) -> None:
        if unraisable.exc_type is not KeyboardInterrupt:
            original_hook(unraisable)

    original_hook, sys.unraisablehook = sys.unraisablehook, report_unless_interrupt
    signal.signal(signal.SIGINT, handle_sigint)
    try:
        yield
    finally:
        done.set()
        sys.unraisablehook = original_hook
        signal.signal(signal.SIGINT, signal.default_int_handler)
