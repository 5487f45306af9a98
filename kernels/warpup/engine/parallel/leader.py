"""Rank 0's side: gives the orders, watches the other ranks, and ends them."""

import json
import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from warpup.engine.graphs import Graphs
from warpup.engine.packing import Packed
from warpup.engine.parallel.orders import STOP, Order
from warpup.engine.parallel.processes import Processes, file_store, how_it_ended, torchrun_store
from warpup.engine.parallel.team import Job, RankError, Team
from warpup.engine.runner import Pairs, Runner
from warpup.runtime.signals import put_off

TICK = 0.1  # seconds between the watchdog's looks
TEARDOWN_SECONDS = 10
CLOSED = "This engine has been closed."


class Leader(Team):
    """Whatever goes wrong, `failure` is set first, and then all that rank 0 could be waiting for is
    broken off. So a step that ends with no `failure` had every rank's part in it."""

    def __init__(self, job: Job, size: int, seconds: float, under_torchrun: bool = False) -> None:
        if under_torchrun and torchrun_store().check(["job"]):
            raise RuntimeError("torchrun's other ranks serve one engine, and then they exit.")
        self.processes = None if under_torchrun else Processes()
        store = file_store(self.processes.folder) if self.processes else torchrun_store()
        super().__init__(store, 0, size, loopback=not under_torchrun)
        self.seconds, self.failure = seconds, ""
        self.graphs: Graphs | None = None
        self._card = torch.cuda.current_device() if job.device == "cuda" else None
        self._threads = max(torch.get_num_threads() // (1 if under_torchrun else size), 1)
        self._waits, self._ticks = 0, 0  # how deep in `watched`; looks since it was last entered
        self._owner, self._lock, self._closed = os.getpid(), threading.RLock(), False
        self._teardown = threading.Thread(target=self._abort_nccl, daemon=True)
        with self.starting():
            store.set("job", json.dumps(job._asdict()))
            if self.processes:
                self._warn_if_crowded()
                self.processes.start(size, self._card or 0, self._threads)
            threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def _warn_if_crowded(self) -> None:
        if self._card is not None and (cards := torch.cuda.device_count()) < self.group.size:
            warnings.warn(
                f"{self.group.size} ranks will share {cards} GPU{'s' * (cards > 1)}, over Gloo and "
                "with no CUDA graphs. That is far slower than a rank for each.",
                stacklevel=2,
            )

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Leaves no process behind if the engine never comes to be."""
        try:
            yield
        except BaseException as error:
            if not self.processes:  # nothing else would tell torchrun's ranks
                self.report(error)
            self._fail(CLOSED)
            self.close()
            raise

    def check(self) -> None:
        if self.failure:
            raise RankError(self.failure)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Gloo's waits have their own limit. NCCL's, in a graph, have none but this."""
        self.check()
        outer = self._waits
        self._ticks, self._waits = 0, outer + 1
        try:
            yield
        finally:
            self._waits = outer

    @contextmanager
    def ordering(self, order: Order) -> Iterator[None]:
        """Rank 0 does its own part inside. Were it to stop half-way, the others would wait in a
        collective that it never joins. So Ctrl-C is put off, and any other exception is fatal."""
        with self.watched(), put_off(signal.SIGINT), self._own_cores():
            try:
                order.send(self.orders)
                yield
            except BaseException as error:
                self._fail(self.failure or self._explain(error))
                if not isinstance(error, Exception):
                    raise
                raise RankError(self.failure) from error

    @contextmanager
    def _own_cores(self) -> Iterator[None]:
        usual = torch.get_num_threads()
        if limited := self._card is None and usual > self._threads:
            torch.set_num_threads(self._threads)
        try:
            yield
        finally:
            if limited:
                torch.set_num_threads(usual)

    def close(self) -> None:
        if self._closed or os.getpid() != self._owner:  # a fork's copy owns nothing
            return
        self._closed = True
        try:
            with suppress(RuntimeError):
                if self._has_nccl:
                    with self.watched():  # a step that ran ahead still needs the others
                        torch.cuda.synchronize(self._card)
                if not self.processes and not self.failure:
                    Order(STOP).send(self.orders)
        finally:
            self._fail(CLOSED)
            if self.graphs:
                self.graphs.captured.clear()  # NCCL's teardown waits for the graphs that use it
            if self._teardown.is_alive():
                self._teardown.join(TEARDOWN_SECONDS)
            with self._lock:
                self.orders = None  # with Gloo's last reference go its sockets
                if not self._has_nccl:
                    self.group.backend = None
            if self.processes:
                self.processes.remove()

    @property
    def _has_nccl(self) -> bool:
        return self.group.backend is not None and self.group.capturable

    def _watch(self) -> None:
        """It counts its looks and not the time, so that Ctrl-Z does not pass for a hang."""
        while not self.failure:
            time.sleep(TICK)
            self._ticks += 1
            with self._lock:
                if not self.failure and self.processes and self.processes.ended():
                    self._fail(self._death() or "")
                if self._waits and self._has_nccl and self._ticks * TICK > self.seconds:
                    self._fail(self._silence)

    @property
    def _silence(self) -> str:
        return (
            f"A rank has not answered for {self.seconds:g} seconds (worker_timeout), and is taken "
            "to have hung."
        )

    def _death(self) -> str | None:
        """One death brings on others. A signal, or else the first report, shows the cause."""
        ended = self.processes.ended() if self.processes else {}
        rank = min(ended, key=ended.__getitem__, default=None)
        if rank is None:
            return self.reported()
        how = f"Rank {rank} of {self.group.size} {how_it_ended(ended[rank])}."
        return how if ended[rank] < 0 else self.reported() or how

    def _explain(self, error: BaseException) -> str:
        if "Timed out waiting" in str(error):
            return self._silence
        if isinstance(error, RuntimeError):
            time.sleep(3 * TICK)  # a process's sockets close a moment before it is seen to end
            with self._lock, suppress(RuntimeError):
                if cause := self.failure or self._death():
                    return cause
        said = f"{type(error).__name__}: {error}".removesuffix(": ")
        return f"A step of the {self.group.size} ranks was broken off by {said:.300}"

    def _fail(self, reason: str) -> None:
        with self._lock:
            first, self.failure = not self.failure, self.failure or reason
            if first and self._has_nccl:
                self._teardown.start()
            if self.processes:
                self.processes.kill()

    def _abort_nccl(self) -> None:
        """This frees its kernels at once, but returns only when its graphs are gone."""
        with suppress(RuntimeError):
            self.group.backend.abort()


class LeadingRunner(Runner):
    """Has every other rank's runner do as it does."""

    def __init__(self, leader: Leader, *settings: Any) -> None:
        super().__init__(*settings)
        self._leader, leader.graphs = leader, self.graphs
        leader.meet("allocated")

    @contextmanager
    def launching(self) -> Iterator[None]:
        with self._leader.watched(), super().launching():
            yield

    def move_blocks(self, swap_out: Pairs, swap_in: Pairs, copies: Pairs) -> None:
        if swap_out or swap_in or copies:
            with self._leader.ordering(Order.to_move(swap_out, swap_in, copies)):
                super().move_blocks(swap_out, swap_in, copies)

    def run(self, packed: Packed) -> None:
        with self._leader.ordering(Order.to_run(packed)):
            super().run(packed)
