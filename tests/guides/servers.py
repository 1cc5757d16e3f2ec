"""`lamda serve` in a guide: it returns once it listens, on a free port, and serves until the page ends."""

import contextlib
import re
import socket
from unittest import mock

import httpx2

from lamda_jax.serving import server


class Servers(contextlib.ExitStack):
    def __enter__(self):
        self._ports, self._running = {}, {}
        self.enter_context(mock.patch.object(server, "serve", self._serve))
        return self

    def addressed_by(self, text):
        """With free ports in the guide's addresses, so that no other program on this machine is reached."""
        return re.sub(r"(localhost|127\.0\.0\.1):(\d+)", lambda found: f"127.0.0.1:{self._free(int(found[2]))}", text)

    def _free(self, port):
        if port not in self._ports:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self._ports[port] = probe.getsockname()[1]
        return self._ports[port]

    def _serve(self, model, on_ready=print, *, port=server.Settings.port, **settings):
        running = self._running.setdefault(port, self.enter_context(contextlib.ExitStack()))
        running.close()  # As a reader stops one server before starting the next.
        here = {"host": "127.0.0.1", "port": self._free(port), "warm_up": False}
        on_ready(url := running.enter_context(server.serving(model, **settings | here)))
        httpx2.get(url, trust_env=False).raise_for_status()
