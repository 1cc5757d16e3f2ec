"""The one thread that owns the engines. Requests run on threads of their own, and hand it their work.

So an agent's turn is the same code as in a terminal, its candidates are decoded beside everyone else's, and a slow
tool holds up no other request.
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from lamda_jax.errors import Abandoned
from lamda_jax.inference.engine import Engine
from lamda_jax.inference.generate import Search
from lamda_jax.inference.sharing import OWNER
from lamda_jax.serving.batch import Batch, News, Order
from lamda_jax.serving.refusals import Refusal

T = TypeVar("T")


def _stopping() -> Refusal:
    return Refusal(503, "The server is stopping.")


class Scheduler:
    def __init__(self) -> None:
        self.tokens = self.steps = 0
        self._batches: dict[Engine, Batch] = {}
        self._inbox = queue.SimpleQueue[Callable[[], None]]()
        self._lock, self._is_closed = threading.Lock(), False
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def orders(self) -> list[Order]:
        return [order for batch in list(self._batches.values()) for order in batch.orders]

    def submit(self, engine: Engine, task: Callable[[Batch], None]) -> None:
        """`task` runs between two steps, and must not raise."""
        with self._lock:
            if self._is_closed:
                raise _stopping()
            self._inbox.put(lambda: task(self._batches.setdefault(engine, Batch(engine))))

    def close(self) -> None:
        """Refuses all work that is under way, after the step that it is in."""
        with self._lock:
            self._is_closed = True
            self._inbox.put(lambda: None)
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._is_closed:
                for _ in range(self._inbox.qsize() or not self.orders):  # With nothing to do, it waits for a task.
                    self._inbox.get()()
                for batch in [batch for batch in self._batches.values() if batch.orders]:
                    tokens = batch.step()
                    self.tokens, self.steps = self.tokens + tokens, self.steps + bool(tokens)
        finally:
            with self._lock:
                self._is_closed = True
            while not self._inbox.empty():
                self._inbox.get()()
            for batch in self._batches.values():
                while batch.orders:
                    batch.fail(batch.orders[0], _stopping())


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """One request's share of the engines."""

    scheduler: Scheduler
    left: threading.Event = dataclasses.field(default_factory=threading.Event)
    """Once this is set, its searches stop at the next step, and it gets `Abandoned`."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """In this block, whatever this thread decodes or scores is done by the scheduler."""
        token = OWNER.set(self)
        try:
            yield
        finally:
            OWNER.reset(token)
            self.left.set()

    def require_client(self) -> None:
        if self.left.is_set():
            raise Abandoned

    def follow(self, engine: Engine, searches: list[Search], is_streamed: bool) -> Iterator[News]:
        order = Order(searches, self.left, is_streamed)
        if searches:
            self.scheduler.submit(engine, lambda batch: batch.orders.append(order))
        return order.news()

    def decode(self, engine: Engine, searches: list[Search]) -> None:
        next(self.follow(engine, searches, is_streamed=False))

    def call(self, engine: Engine, slots: int, work: Callable[[], T]) -> T:
        result = concurrent.futures.Future[T]()
        self.scheduler.submit(engine, functools.partial(self._call, slots, work, result))
        return result.result()

    def _call(self, slots: int, work: Callable[[], Any], result: concurrent.futures.Future[Any], batch: Batch) -> None:
        try:
            self.require_client()
            result.set_result(batch.between_steps(slots, work))
        except Exception as error:
            result.set_exception(error)
