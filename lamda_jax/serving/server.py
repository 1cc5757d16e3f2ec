"""Starts and stops the server."""

import contextlib
import dataclasses
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from lamda_jax import hosts
from lamda_jax.correction.generators.api_client import is_loopback, read_key
from lamda_jax.dialog.rating_store import RatingStore
from lamda_jax.errors import InputError, RunError
from lamda_jax.serving import guard, rating_routes
from lamda_jax.serving.app import Api, build_app
from lamda_jax.serving.backend import Backend, Model
from lamda_jax.serving.chat import Chats, offered_roles
from lamda_jax.serving.followers import follow, leading
from lamda_jax.serving.scheduler import Job, Scheduler
from lamda_jax.serving.workers import Workers

logger = logging.getLogger(__name__)

KEY_VARIABLE = "LAMDA_API_KEY"
MOST_REQUESTS = 512
MOST_CONNECTIONS = 1000
GRACE_SECONDS = 10
"""That requests under way get to finish, once the server is told to stop."""
_SEND_BUFFER = 1 << 17
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    name: str = "lamda"
    """The `model` of requests."""
    host: str = "127.0.0.1"
    port: int = 8000
    """0 takes any that is free."""
    key: str | None = dataclasses.field(default=None, repr=False)
    """By default, what LAMDA_API_KEY holds."""
    ratings: str | os.PathLike[str] | None = None
    rated_as: str | None = None
    """The `model` of stored replies, which a report compares by. By default `name`."""
    show_candidates: bool = False
    role_name: str = "custom"
    """For the model's own role, if it is not a shipped one."""
    max_requests: int = 64
    """Running or queued. More get 429."""
    seed: int | None = None
    """For requests that have none. By default each gets a fresh one."""
    warm_up: bool = True

    def __post_init__(self) -> None:
        for name, least, most in (("port", 0, 65535), ("max_requests", 1, MOST_REQUESTS), ("seed", 0, 2**32 - 1)):
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise InputError(f"{name} must be from {least} to {most:,}, not {value}.")


def serve(model: Model | Callable[[], Model], on_ready: Callable[[str], object] = print, **settings: Any) -> None:
    """Serves until Ctrl-C or SIGTERM. On many hosts, each calls this, and the first listens and is the one to stop."""
    stop = threading.Event()
    if not hosts.is_leader():
        engines = Backend.of(model() if callable(model) else model).engines
        with _stopping_on_signals(stop):
            follow(engines)
        return
    with serving(model, **settings) as url, _stopping_on_signals(stop):
        on_ready(url)
        while not stop.wait(0.2):  # A signal that reaches another thread does not wake this one.
            pass
        logger.info(f"Stopping. Requests under way have {GRACE_SECONDS} s to finish.")


@contextlib.contextmanager
def serving(model: Model | Callable[[], Model], **settings: Any) -> Iterator[str]:
    """Serves on other threads during the block, which gets the address and must leave the model alone.

    A function that loads the model is called once the address and the ratings are known to be good.
    """
    options = Settings(**settings)
    key = options.key or read_key(KEY_VARIABLE) or None
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listen(options.host, options.port, key))
        store = (
            None if options.ratings is None else stack.enter_context(contextlib.closing(RatingStore(options.ratings)))
        )
        backend = Backend.of(model() if callable(model) else model)
        stack.enter_context(leading(backend.engines))
        scheduler = stack.enter_context(contextlib.closing(Scheduler()))
        chats = None
        if speaker := backend.speaker:
            roles = offered_roles(speaker, options.role_name)
            chats = Chats(speaker, options.rated_as or options.name, *roles, store, options.show_candidates)
            logger.info(speaker.describe())
        if options.warm_up:
            with (job := Job(scheduler)).running():
                backend.warm_up(job)
        api = Api(options.name, Workers(scheduler, options.max_requests), backend.complete, chats, options.seed)
        with _running(build_app(api, rating_routes.routes(store) if store else (), key), listener, scheduler):
            host, port = listener.getsockname()[:2]
            if host in _LOOPBACK_OF:  # It stands for every address, and is none that a client can open.
                logger.info(f"Other machines reach port {port} by this one's name or address, and need the key.")
                host = _LOOPBACK_OF[host]
            yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _listen(host: str, port: int, key: str | None) -> socket.socket:
    try:
        address = host.strip("[]") if ":" in host else socket.gethostbyname(host)
        if not (key or is_loopback(address)):
            raise InputError(f"Other machines can reach {address}, so it needs an API key. Put one in {KEY_VARIABLE}.")
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Choose with --host and --port.") from None
    # Connections inherit this. Without it, a response's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A buffer left to grow takes megabytes, and a slow reader would seem to have stopped until it had read a third.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
    # The guard ends the request of a client that has stopped reading, but its connection would wait to be emptied.
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(2000 * guard.UNREAD_SECONDS))
    return listener


@contextlib.contextmanager
def _running(app: ASGIApp, listener: socket.socket, scheduler: Scheduler) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MOST_CONNECTIONS,
        timeout_keep_alive=75,  # Longer than clients keep an idle connection, so that none is closed as it is used.
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise RunError("The HTTP server did not start.")
            time.sleep(0.005)
        yield
    finally:
        server.should_exit = True
        thread.join(GRACE_SECONDS)
        scheduler.close()
        thread.join(1)
        server.force_exit = True
        thread.join(1)


@contextlib.contextmanager
def _stopping_on_signals(stop: threading.Event) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
