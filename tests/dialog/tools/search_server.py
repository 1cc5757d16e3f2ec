"""A stand-in for SearXNG on the loopback interface."""

import contextlib
import http.server
import json
import socket
import threading
import urllib.parse

RESULTS = {"results": [{"url": "https://example.org/everest", "title": "Everest", "content": "It is\n8,849 m high."}]}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        address = urllib.parse.urlsplit(self.path)
        self.server.requests.append((address.path, urllib.parse.parse_qs(address.query)))
        with contextlib.suppress(ConnectionError):
            self.server.respond(self)

    def answer(self, body=RESULTS, status=200, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def search_server(respond=Handler.answer):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.respond, server.requests, server.url = respond, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def dead_endpoint():
    """A port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
