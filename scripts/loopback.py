"""Starts `lamda` as several hosts on this machine, in real processes that talk over loopback.

They are forked from one that has done the imports, which take longer than a small run does.
"""

import atexit
import dataclasses
import gc
import multiprocessing.forkserver
import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import SimpleNamespace

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["lamda_jax.cli.training", "lamda_jax.cli.inference", "lamda_jax.cluster", "tensorboard.compat.proto.event_pb2"]
)
atexit.register(multiprocessing.forkserver._forkserver._stop)  # type: ignore[attr-defined]


@dataclasses.dataclass(frozen=True)
class Host:
    process: BaseProcess
    logs: tempfile.TemporaryDirectory

    @property
    def out(self) -> str:
        return Path(self.logs.name, "1").read_text()

    @property
    def err(self) -> str:
        return Path(self.logs.name, "2").read_text()

    def signal(self, number: int) -> None:
        if self.process.is_alive() and self.process.pid:
            os.kill(self.process.pid, number)


def start(words: Sequence[str], *, devices: int = 1, first: str = "") -> Host:
    """One process, which runs the code `first` and then the command."""
    logs = tempfile.TemporaryDirectory()
    for stream in "12":
        Path(logs.name, stream).touch()
    process = _FORKS.Process(target=_run, args=(words, devices, first, logs.name, dict(os.environ)))
    process.start()
    return Host(process, logs)


def host_flags(count: int) -> list[list[str]]:
    """Each host's own, for a port that is free now."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    return [[f"--coordinator={address}", f"--num-hosts={count}", f"--host-id={index}"] for index in range(count)]


def start_hosts(count: int, words: Sequence[str], *, devices: int = 1, first: str = "") -> list[Host]:
    return [start([*words, *own], devices=devices, first=first) for own in host_flags(count)]


def finish(hosts: Sequence[Host], seconds: float = 400) -> list[int | None]:
    """Their exit codes. One that is still running after `seconds` is killed, and has None."""
    deadline = time.monotonic() + seconds
    try:
        for host in hosts:
            host.process.join(max(deadline - time.monotonic(), 0))
        return [host.process.exitcode for host in hosts]
    finally:
        for host in hosts:
            host.process.kill()
            host.process.join()


def _run(words: Sequence[str], devices: int, first: str, logs: str, environment: dict[str, str]) -> None:
    import jax
    from jax._src import compiler
    from tqdm import tqdm

    from lamda_jax.cli.main import main

    for stream in (1, 2):
        os.dup2(os.open(Path(logs, str(stream)), os.O_WRONLY), stream)
    os.environ.clear()
    os.environ.update(environment)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    # JAX lets only host 0 write to the compilation cache, and on CPUs each host's programs have keys of their own.
    vars(compiler)["distributed"] = SimpleNamespace(global_state=SimpleNamespace(process_id=0, client=None))
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a kill would leak.
    gc.freeze()  # Collecting would copy every page that the imports filled.
    exec(first, {})
    sys.exit(main(words))
