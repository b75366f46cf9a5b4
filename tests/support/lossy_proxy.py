"""A loopback proxy in front of a real server, which mistreats the requests that a test names."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def lossy_proxy(server):
    """`faults[path]` lists what befalls the next requests. `seen` has the path, body and status of those passed on.

    A reply can be "lost" with its connection, "dripped" a byte at a time, or replaced by a "502".
    A request can be "held" until `release` is set.
    """
    proxy = SimpleNamespace(faults=defaultdict(list), seen=[], release=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            fault = proxy.faults[self.path].pop(0) if proxy.faults[self.path] else None
            if fault == "held":
                proxy.release.wait(60)
            reply = server.http.post(self.path, content=body)
            proxy.seen.append((self.path, json.loads(body), reply.status_code))
            if fault == "lost":
                return
            status, content = (502, b"<h1>Bad gateway</h1>") if fault == "502" else (reply.status_code, reply.content)
            padding = 1200 if fault == "dripped" else 0
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Length", str(padding + len(content)))
                self.end_headers()
                for _ in range(padding):
                    self.wfile.write(b" ")
                    proxy.release.wait(0.05)
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = False
        thread = threading.Thread(target=listener.serve_forever, args=(0.01,))
        thread.start()
        proxy.url = f"http://127.0.0.1:{listener.server_port}"
        try:
            yield proxy
        finally:
            proxy.release.set()
            listener.shutdown()
            thread.join()
