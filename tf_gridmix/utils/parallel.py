"""An ordered parallel map with bounded memory."""

import signal
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import joblib
from joblib.externals import loky
from PIL import Image

MAX_PROCESSES = 16


def _suppress_size_warning() -> None:
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # `images.MAX_PIXELS` is the limit here.


def _init_process() -> None:
    _suppress_size_warning()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles SIGINT.


def map_parallel[A, B](
    function: Callable[[A], B], items: Iterable[A], chunk_size: int = 8, processes: int = 0
) -> Generator[B]:
    """Yield `function(item)` in order, with at most two pending chunks per worker.

    Threads are the default, since Pillow releases the GIL while it decodes. For a `function` that holds
    the GIL, `processes` sets the maximum number of worker processes.
    """
    core_count = joblib.cpu_count()
    if (worker_count := min(processes, core_count, MAX_PROCESSES)) > 1:
        # Unlike the standard library's, these neither fork nor run the caller's script again.
        pool = loky.ProcessPoolExecutor(worker_count, initializer=_init_process)
    else:
        pool, worker_count = ThreadPoolExecutor(core_count), core_count
    iterator, pending = iter(items), deque[Future[list[B]]]()
    with warnings.catch_warnings(), pool:
        _suppress_size_warning()
        while chunk := list(islice(iterator, chunk_size)):
            pending.append(pool.submit(list, map(function, chunk)))
            if len(pending) > 2 * worker_count:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
