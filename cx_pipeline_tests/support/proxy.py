"""A loopback proxy in front of an S3 server, which records requests and can delay or fail them."""

import http.client
import sys
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    key_id: str
    headers: dict[str, str]
    """With lower-case names. What `fault_for` changes here reaches the server."""
    reply_bytes: int = 0


@dataclass
class Fault:
    status: int
    code: str
    applied: bool = False
    """The server carries the request out, and only the answer is lost."""


@dataclass
class Proxy:
    url: str = ""
    delay: float = 0
    requests: list[Request] = field(default_factory=list)

    def fault_for(self, request):
        """Replace this to fail requests."""


@contextmanager
def s3_proxy(upstream):
    proxy = Proxy()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            key_id = self.headers.get("Authorization", "").partition("Credential=")[2].partition("/")[0]
            request = Request(self.command, unquote(self.path), key_id, {k.lower(): v for k, v in self.headers.items()})
            proxy.requests.append(request)
            time.sleep(proxy.delay)
            fault = proxy.fault_for(request)
            if not fault or fault.applied:
                headers = {name: value for name, value in request.headers.items() if name != "expect"}
                with closing(http.client.HTTPConnection(urlsplit(upstream).netloc)) as connection:
                    connection.request(self.command, self.path, body, headers)
                    reply = connection.getresponse()
                    status, headers, content = reply.status, reply.getheaders(), reply.read()
            if fault:
                content = f"<Error><Code>{fault.code}</Code><AWSAccessKeyId>{key_id}</AWSAccessKeyId></Error>".encode()
                status, headers = fault.status, [("Content-Length", str(len(content)))]
            request.reply_bytes = len(content)
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() != "connection":
                    self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content)

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, request, client_address):
            if not isinstance(sys.exception(), ConnectionError):  # clients may hang up when they like
                super().handle_error(request, client_address)

    with Server(("127.0.0.1", 0), Handler) as server:
        proxy.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            server.shutdown()
