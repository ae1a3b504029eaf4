"""A web server on loopback, which stands in for the model zoo and for the hub."""

import http.server
import threading
import urllib.request
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import unquote, urlparse


class Reply(NamedTuple):
    body: bytes = b""
    status: int = 200
    headers: tuple = ()  # pairs, which replace the usual ones; None as a value leaves one out


class Server(http.server.ThreadingHTTPServer):
    """`replies` maps a path to bytes or a Reply, and `fetched` lists the paths of each GET."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.fetched, self.otherwise = {}, [], Reply(status=404)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        reply = self.server.replies.get(unquote(urlparse(self.path).path), self.server.otherwise)
        reply = Reply(reply) if isinstance(reply, bytes) else reply
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(reply.body)} | dict(reply.headers)).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        return reply.body

    def do_GET(self):
        self.server.fetched.append(self.path)
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    """While it runs, urllib sends it every request, whatever host the address names."""
    with Server() as server:

        class ToLoopback(urllib.request.BaseHandler):
            handler_order = 0

            def http_request(self, request):
                moved = urllib.request.Request(server.url + request.selector)
                moved.timeout = request.timeout
                return moved

            https_request = http_request

        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        no_proxy = urllib.request.ProxyHandler({})
        urllib.request.install_opener(urllib.request.build_opener(no_proxy, ToLoopback))
        try:
            yield server
        finally:
            urllib.request.install_opener(None)
            server.shutdown()
