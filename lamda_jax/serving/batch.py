"""One running decode, which requests join and leave at any step."""

import collections
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from lamda_jax.errors import Abandoned, first_line
from lamda_jax.inference.engine import Engine
from lamda_jax.inference.generate import Hypothesis, Search, crowded_out, find_room, step
from lamda_jax.inference.passes import SIZES
from lamda_jax.inference.prefix_tree import EMPTY

logger = logging.getLogger(__name__)

T = TypeVar("T")
News = dict[Search, Hypothesis | None]
"""What each search that has advanced has so far, or None if it has ended."""


class Order:
    """One request's searches. Its thread reads `news`, and all else is the engine's thread's."""

    def __init__(self, searches: list[Search], left: threading.Event, is_streamed: bool) -> None:
        self.waiting, self.active, self.left = collections.deque(searches), list[Search](), left
        self.since = time.monotonic()
        """When it came, or last started a search."""
        self._is_streamed, self._to_end, self._changed = is_streamed, len(searches), threading.Condition()
        self._news: News = {}
        self._error: Exception | None = None

    @property
    def rows(self) -> int:
        return sum(search.beams for search in self.active)

    def news(self) -> Iterator[News]:
        """Until all have ended. A slow reader gets several steps as one, so nothing piles up."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._error or not self._to_end or (self._is_streamed and self._news))
                if self._error:
                    raise self._error
                news, self._news, is_last = self._news, {}, not self._to_end
            yield news
            if is_last:
                return

    def report(self) -> None:
        advanced, self.active = self.active, [search for search in self.active if search.running]
        with self._changed:
            self._news |= {search: search.running[0][0] if search.running else None for search in advanced}
            self._to_end -= len(advanced) - len(self.active)
            if advanced and (self._is_streamed or not self._to_end):
                self._changed.notify()

    def fail(self, error: Exception) -> None:
        self.waiting.clear()
        with self._changed:
            self._error = error
            self._changed.notify()


class Batch:
    """Rows are shared equally: the order with fewest goes next, and may take the place of one with more."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.orders = engine, list[Order]()
        self._suspects: list[Order] = []
        """Those of a step that failed. Each takes a step alone, so that only the one at fault is refused."""

    def step(self) -> int:
        """Returns how many tokens were generated."""
        for order in [order for order in self.orders if order.left.is_set()]:
            self.fail(order, Abandoned())
        orders, tokens = self._suspects[:1] or list(self.orders), 0
        try:
            self._fill(orders)
            active = [search for order in orders for search in order.active]
            paused = crowded_out(self.engine, active)
            for order in orders if paused else ():
                order.waiting.extendleft(search for search in paused if search in order.active)
                order.active = [search for search in order.active if search not in paused]
            if tokens := len(active):
                step(self.engine, active)
            else:
                self.engine.compute()
        except Exception as error:
            self._blame(orders, error)
            return 0
        for order in orders:
            order.report()
        if self._suspects and tokens:
            self._pause(self._suspects.pop(0))
        self.orders = [order for order in self.orders if order.waiting or order.active]
        return tokens

    def between_steps(self, slots: int, work: Callable[[], T]) -> T:
        """Other work for the engine, which needs so many free slots."""
        try:
            self.make_way(slots)
            return work()
        except Exception:  # The engine may have emptied its cache, under the running searches.
            for order in self.orders:
                self._pause(order)
            raise

    def make_way(self, slots: int) -> None:
        """Pauses searches until so many slots are free, so that load alone never grows the cache."""
        tree = self.engine.tree
        while tree.lacking((), slots) and (tree.pending or any(order.active for order in self.orders)):
            if tree.pending:
                self.engine.compute()
            else:
                self._pause(max(self.orders, key=lambda order: order.rows), 1)

    def fail(self, order: Order, error: Exception) -> None:
        self._pause(order)
        order.fail(error)
        self.orders.remove(order)
        self._suspects = [other for other in self._suspects if other is not order]

    def _fill(self, orders: list[Order]) -> None:
        """Starts what there is room for. Prompts are read a pass or so at a step, so that the others keep going."""
        engine, tree, asking = self.engine, self.engine.tree, [order for order in orders if order.waiting]
        piece = spare = SIZES[-1] * engine.devices
        rows, is_reading = sum(order.rows for order in orders), False
        while asking:
            order = min(asking, key=lambda order: (order.rows, order.since))
            search = order.waiting[0]
            if not rows:
                engine.compute()  # Until then, what paused searches left pending holds its slots.
            if not find_room(engine, search, rows):
                if (richest := max(orders, key=lambda order: order.rows)).rows <= order.rows + search.beams:
                    return
                rows -= richest.active[-1].beams
                self._pause(richest, 1)
                continue
            known = sum(1 for _ in tree.found(search.prompt))
            if (new := len(search.prompt) - known) <= spare:
                search.start(tree)
                order.active.append(order.waiting.popleft())
                rows, spare, order.since = rows + search.beams, spare - new, time.monotonic()
            elif not is_reading:  # One at a time, since two could push each other's beginning out of the cache.
                tree.release(tree.extend(EMPTY, search.prompt[: known + piece]))
                is_reading = True
            if not order.waiting or order.waiting[0] is search:
                asking.remove(order)

    def _pause(self, order: Order, count: int | None = None) -> None:
        """Its youngest searches, or all of them."""
        for _ in range(count or len(order.active)):
            order.waiting.appendleft(order.active.pop())
            order.waiting[0].pause(self.engine.tree)

    def _blame(self, orders: list[Order], error: Exception) -> None:
        for order in orders:
            order.report()  # Some may have ended before the failure.
            self._pause(order)
        self.engine.tree.forget()
        self.orders = [order for order in self.orders if order.waiting]
        self._suspects = [order for order in self._suspects or orders if order.waiting]
        if len(orders) == 1 and orders[0].waiting:
            self.fail(orders[0], error)
        elif self._suspects:
            logger.warning("A step failed, so its requests are tried one at a time. %s", first_line(error))
