"""Runs a request's work on a thread of its own, and stops it when the client leaves."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from lamda_jax.errors import Abandoned
from lamda_jax.serving.answers import event
from lamda_jax.serving.refusals import busy, refusal_of
from lamda_jax.serving.scheduler import Job, Scheduler

KEEP_ALIVE_SECONDS = 10

Work = Callable[[Job], dict[str, Any] | Iterator[bytes]]
"""Gives JSON or events. What it raises before it returns is the response's status."""


class Workers:
    def __init__(self, scheduler: Scheduler, most: int) -> None:
        self.scheduler, self.most, self.jobs, self.abandoned = scheduler, most, set[Job](), 0

    def response(self, work: Work) -> Response:
        return _Working(self, work)


class _Working(Response):
    def __init__(self, workers: Workers, work: Work) -> None:
        self._workers, self._work, self._job = workers, work, Job(workers.scheduler)
        self._loop, self._sent = asyncio.get_running_loop(), threading.Semaphore(0)
        self._parts = asyncio.Queue[Response | bytes | None]()
        """A whole response; or events, and then None. A client that leaves adds None too."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        workers = self._workers
        if len(workers.jobs) >= workers.most:
            refusal = busy(f"The server has its {workers.most} requests under way. Try again soon.")
            return await refusal.response()(scope, receive, send)
        workers.jobs.add(self._job)
        threading.Thread(target=self._run, name="request", daemon=True).start()
        leaving = asyncio.ensure_future(receive())  # The body has been read, so nothing else can come.
        leaving.add_done_callback(lambda _: self._parts.put_nowait(None))
        try:
            if isinstance(first := await self._parts.get(), Response):
                await first(scope, receive, send)
            elif first is not None:
                await self._stream(send)
        finally:
            workers.abandoned += self._job in workers.jobs
            leaving.cancel()
            self._job.left.set()
            self._sent.release()

    async def _stream(self, send: Send) -> None:
        headers = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        self._sent.release()
        while True:
            try:
                async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                    part = await self._parts.get()
            except TimeoutError:
                await send({"type": "http.response.body", "body": b": working\n\n", "more_body": True})
                continue
            await send({"type": "http.response.body", "body": part or b"", "more_body": part is not None})
            if part is None:
                return
            self._sent.release()

    def _run(self) -> None:
        last: Response | None = None
        try:
            with self._job.running():
                if isinstance(result := self._work(self._job), dict):
                    last = JSONResponse(result)
                else:
                    self._post_events(result)
        except Abandoned:
            pass
        except Exception as error:
            last = refusal_of(error).response()
        finally:
            self._workers.jobs.discard(self._job)  # First, so that this client's next request finds its place free.
            self._post(last)

    def _post_events(self, events: Iterator[bytes]) -> None:
        try:
            self._post_and_wait(b"")
            for one in events:
                self._post_and_wait(one)
        except Abandoned:
            raise
        except Exception as error:
            self._post(event(refusal_of(error).to_json()))

    def _post_and_wait(self, part: bytes) -> None:
        self._job.require_client()
        self._post(part)
        self._sent.acquire()

    def _post(self, part: Response | bytes | None) -> None:
        with contextlib.suppress(RuntimeError):  # The server has stopped, and its loop is closed.
            self._loop.call_soon_threadsafe(self._parts.put_nowait, part)
