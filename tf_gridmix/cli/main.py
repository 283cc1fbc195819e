"""The `tf-gridmix` command: arguments in, one library call out."""

import io
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import tf_gridmix

from ..training.environment import configure_tensorflow, enable_on_demand_gpu_memory
from .interrupts import retry_keyboard_interrupt
from .parser import create_parser


@contextmanager
def _suppress_native_stderr() -> Iterator[None]:
    """Discard the messages that TensorFlow prints while it loads, which no setting turns off."""
    with tempfile.TemporaryFile() as sink:
        stderr = os.dup(2)
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def _run_command(command: str, options: dict[str, Any]) -> None:
    configure_tensorflow(has_builtin_network="model" not in options)
    enable_on_demand_gpu_memory()
    with _suppress_native_stderr():
        function = getattr(
            tf_gridmix, {"sensitivity": "sensitivity_report"}.get(command, command.replace("-", "_"))
        )
        if command != "sensitivity":
            import_module("tf_gridmix.training.device").count_gpus()
    result = function(**options)
    if command == "preview":
        print(f"Wrote {options['out']}")
    else:
        print(f"\n{result}" + (f"\n\nReport: {result.folder / 'report.html'}" if result.folder else ""))


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(create_parser().parse_args(arguments))
    command = options.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A class name may not fit the terminal's encoding.
    try:
        with retry_keyboard_interrupt():
            _run_command(command, options)
    except (ValueError, OSError, ImportError) as error:
        print(f"tf-gridmix {command}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted. Finished work is kept: run the same command to resume.", file=sys.stderr)
        return 130
    return 0
