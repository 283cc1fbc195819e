"""Timing and table printing for the benchmarks."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping


def measure_median_times(
    functions: Mapping[str, Callable[[], object]], rounds: int = 5, slot: float = 0.08, warmup: int = 3
) -> dict[str, float]:
    """Return the median milliseconds per call. The functions alternate, so noise affects them equally."""
    for call in functions.values():
        for _ in range(warmup):  # Tracing and compilation stay out of the timings.
            call()
    samples: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(rounds):
        for name, call in functions.items():
            start, calls = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < slot or not calls:
                call()
                calls += 1
            samples[name].append(1000 * elapsed / calls)
    return {name: statistics.median(values) for name, values in samples.items()}


def print_row(*cells: object) -> None:
    """Print one line of a Markdown table."""
    text = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(text) + " |", flush=True)


def print_header(names: Iterable[str]) -> None:
    names = list(names)
    print()
    print_row(*names)
    print_row(*["---"] * len(names))
