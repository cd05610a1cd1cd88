"""Where work runs, and showing how far it is."""

import functools
import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, TypeVar

import dask
import distributed
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client, Future
from distributed.comm import inproc
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from threadpoolctl import threadpool_limits

from earthmark.errors import StudyError, explain

Job = TypeVar("Job")

_LOCAL_SETTINGS = {
    # Task results spill to disk past `memory_limit`. The size of the whole process is no guide,
    # because the worker shares it with the caller.
    "distributed.worker.memory.target": 0.95,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1 GB",
}
_BYTES_PER_THREAD = 2**29


def with_progress(title: str, items: Iterable[Job], total: int) -> Iterator[Job]:
    """A bar on a terminal or in a notebook, and one line in a log."""
    if not total:
        return
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        console.print(f"{title} ({total})", markup=False, highlight=False)
        yield from items
        return
    columns = (
        TextColumn("{task.description:<12}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=console, refresh_per_second=4) as progress:
        yield from progress.track(items, total, description=title)


class Cluster(ExitStack):
    """A Dask client that starts only if there turns out to be work.

    `address` is a scheduler's, or "local", or None for the current client if there is one.
    """

    def __init__(self, address: str | None = None) -> None:
        super().__init__()
        self.address = address

    @functools.cached_property
    def client(self) -> Client:
        if self.address is None:
            try:
                return distributed.default_client()
            except ValueError:
                pass
        if self.address in (None, "local"):
            return self._start_local()
        try:
            return self.enter_context(Client(self.address, set_as_default=False, timeout=15))
        except (OSError, ValueError) as error:
            raise StudyError(
                f"{self.address}: no Dask scheduler answers ({explain(error)}). "
                "Give `local`, or an address such as tcp://HOST:8786."
            ) from None

    @property
    def is_local(self) -> bool:
        """Whether the workers are threads of this process."""
        return self.client.scheduler.address.startswith("inproc")

    def _start_local(self) -> Client:
        """One worker with a thread for each core, inside this process.

        Inflating, compressing and NumPy all release the GIL. Threads import the libraries once,
        copy no data, and work in a script that has no `__main__` guard.
        """
        self.enter_context(dask.config.set(_LOCAL_SETTINGS))
        self.enter_context(threadpool_limits(1, "blas"))
        # Having once freed this much, glibc keeps smaller buffers instead of mapping new pages.
        np.empty(31 * 2**20, np.uint8)
        # Dask labels in-process addresses by the route to the internet, and warns if there is none.
        inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
        cluster = distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=CPU_COUNT,
            processes=False,
            memory_limit=CPU_COUNT * _BYTES_PER_THREAD,
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        return self.enter_context(Client(self.enter_context(cluster), set_as_default=False))

    def call(self, function: Callable[..., Any], *args: Any) -> Future:
        """One task. Its arguments are hidden from Dask, which would search them for futures."""
        return self.client.submit(functools.partial(function, *args), pure=False)

    def run(
        self,
        title: str,
        jobs: Collection[Job],
        launch: Callable[[Job], Future],
        width: Callable[[Job], float] = lambda _: 1,
    ) -> Iterator[tuple[Job, Any]]:
        """Yield each job with its result, or with the exception that ended it.

        `width` is how many threads a job can keep busy. Only enough jobs are under way at a time
        to fill the threads and have one waiting, which bounds memory.
        """
        return with_progress(title, self._outcomes(jobs, launch, width), len(jobs))

    def _outcomes(
        self, jobs: Iterable[Job], launch: Callable[[Job], Future], width: Callable[[Job], float]
    ) -> Iterator[tuple[Job, Any]]:
        waiting: list[Job] = list(jobs)
        running: dict[Future, Job] = {}
        finished = distributed.as_completed(loop=self.client.loop)
        while waiting or running:
            threads = max(2, sum(self.client.nthreads().values()))
            room = threads + 1 - sum(min(width(job), threads) for job in running.values())
            fitting = (n for n, job in enumerate(waiting) if min(width(job), threads) <= room)
            if room < 1 or (number := next(fitting, None)) is None:
                yield _outcome(next(finished), running)
                continue
            job = waiting.pop(number)
            try:
                future = launch(job)
            except Exception as error:
                yield job, error
            else:
                running[future] = job
                finished.add(future)


def _outcome(future: Future, running: dict[Future, Job]) -> tuple[Job, Any]:
    return running.pop(future), future.exception() if future.status == "error" else future.result()
