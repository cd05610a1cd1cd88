"""Where work runs, and how much of it is under way at a time."""

import functools
import logging
import queue
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from typing import Any

import dask
import distributed
import fsspec.config
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker
from distributed.comm import inproc
from threadpoolctl import threadpool_limits

from earthmark.errors import EarthmarkError, StudyError, explain
from earthmark.folders import Folder, is_remote
from earthmark.pipelines.gateway import gateway_client
from earthmark.pipelines.progress import Job, say, with_progress
from earthmark.pipelines.workers import Lease, Terms, installed, mismatch, stamp

_LOCAL_SETTINGS = {
    # Task results spill to disk past `memory_limit`. The size of the whole process is no guide,
    # because the worker shares it with the caller.
    "distributed.worker.memory.target": 0.7,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1 GB",
}
_BYTES_PER_THREAD = 2**29
_POLL_SECONDS = 1


class Cluster(ExitStack):
    """A Dask client that starts only if there turns out to be work.

    `address` is a scheduler's, "local", "gateway", or None for the current client if there is one.
    """

    def __init__(self, address: str | None = None) -> None:
        super().__init__()
        self.address = address
        self._name = f"earthmark-{uuid.uuid4().hex}"
        self._store: Folder | None = None
        self._sources: Iterable[str] = ()

    def require_shared(self, store: Folder, sources: Iterable[str] = ()) -> None:
        """Name what the workers will write and read, before the first work is given.

        Of those that are on this machine's disk, every worker must see the very same.
        """
        self._store, self._sources = store, sources

    @functools.cached_property
    def client(self) -> Client:
        client = self._connect()
        if not _in_process(client):
            self._set_terms(client)
        return client

    @property
    def is_local(self) -> bool:
        """Whether the workers are threads of this process."""
        return _in_process(self.client)

    def _connect(self) -> Client:
        if self.address is None:
            with suppress(ValueError):
                return distributed.default_client()
        if self.address in (None, "local"):
            return self._start_local()
        if self.address == "gateway":
            return self.enter_context(gateway_client())
        try:
            return self.enter_context(Client(self.address, set_as_default=False, timeout=15))
        except (OSError, ValueError) as error:
            raise StudyError(
                f"{self.address}: no Dask scheduler answers ({explain(error)}). "
                "Give `local`, `gateway`, or an address such as tcp://HOST:8786."
            ) from None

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
        client = self.enter_context(Client(self.enter_context(cluster), set_as_default=False))
        # A thread cannot be stopped, and after Ctrl-C Dask would wait half a minute for busy ones.
        self.callback(cluster.sync, cluster.workers[0].close, executor_wait=False)
        return client

    def _set_terms(self, client: Client) -> None:
        """Check the workers that are there, and leave a plugin that checks those yet to come."""
        ours, probe = installed(), None
        if (theirs := client.run_on_scheduler(installed)) != ours:  # it unpacks every task
            raise StudyError(mismatch("the scheduler", theirs, ours))
        if self._store and not is_remote(self._store.url):
            # A worker may have a store of its own at the same path, but not with this in it.
            self._store.write(f".{self._name}", b"")
            self.callback(self._store.remove, f".{self._name}")
            probe = self._store / f".{self._name}"
        sources = {url: stamp(url) for url in set(self._sources) if not is_remote(url)}
        terms = Terms(self._name, ours, probe, sources, dict(fsspec.config.conf))
        objections = client.run(terms.objection, on_error="ignore")  # one may be leaving just now
        if objection := next(filter(None, objections.values()), None):
            raise StudyError(objection)
        client.register_plugin(Lease(self._name, client.id))
        if self.address is None:  # the caller's client stays, so its lease will not end
            self.callback(self._withdraw_terms, client)
        with suppress(OSError):  # likewise; all others get the plugin nonetheless
            client.register_plugin(terms)
        if not objections:
            say("Waiting for the first worker")

    def _withdraw_terms(self, client: Client) -> None:
        if client.status == "running":
            with suppress(OSError, ValueError):  # a worker has left, or the lease has ended
                client.unregister_scheduler_plugin(self._name)
                client.unregister_worker_plugin(self._name)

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
        to fill the threads and have some waiting, which bounds memory.
        """
        if jobs:
            _ = self.client  # which has things to say before there is a bar
        return with_progress(title, self._outcomes(jobs, launch, width), len(jobs))

    def _capacity(self) -> int:
        """How many threads to find work for. Raises if the cluster has become unusable."""
        try:
            if self.client.status != "running":
                raise ConnectionError
            threads = sum(self.client.nthreads().values())
            objections = self.client.get_events(self._name)
        except OSError:
            raise EarthmarkError(
                "the connection to the Dask scheduler was lost. Run again: finished work is kept."
            ) from None
        if objections:
            raise StudyError(objections[0][1])
        # An adaptive cluster grows only while tasks wait, so it is given work for twice its size.
        return max(2, threads) if self.is_local else max(4, 2 * threads)

    def _outcomes(
        self, jobs: Iterable[Job], launch: Callable[[Job], Future], width: Callable[[Job], float]
    ) -> Iterator[tuple[Job, Any]]:
        waiting = [(job, width(job)) for job in jobs]
        running: dict[Future, tuple[Job, float]] = {}
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        next_poll = 0.0
        try:
            while waiting or running:
                if time.monotonic() >= next_poll:
                    threads, next_poll = self._capacity(), time.monotonic() + _POLL_SECONDS
                room = threads + 1 - sum(min(wide, threads) for _, wide in running.values())
                fitting = (n for n, (_, wide) in enumerate(waiting) if min(wide, threads) <= room)
                if room >= 1 and (number := next(fitting, None)) is not None:
                    job, wide = waiting.pop(number)
                    try:
                        future = launch(job)
                    except Exception as error:
                        yield job, error
                    else:
                        running[future] = job, wide
                        future.add_done_callback(finished.put)
                    continue
                try:
                    future = finished.get(timeout=_POLL_SECONDS)
                except queue.Empty:  # workers may have joined meanwhile
                    continue
                if future.cancelled():
                    self._capacity()  # all are cancelled when the scheduler is lost
                yield running.pop(future)[0], _outcome(future)
        finally:
            for future in running:  # or a cluster that outlives the run would go on with them
                future.release()


def _in_process(client: Client) -> bool:
    return client.scheduler.address.startswith("inproc")


def _outcome(future: Future) -> Any:
    try:
        return future.result()
    except KilledWorker as error:
        return EarthmarkError(
            f"{error.allowed_failures + 1} workers died while they had this task, the last at "
            f"{error.last_worker.address}. The usual cause is too little memory for each thread."
        )
    except CancelledError as error:
        return EarthmarkError(f"Dask cancelled the task ({error}). Run again.")
    except Exception as error:
        return error
    finally:
        future.release()  # or a second try would be given the first one's error
