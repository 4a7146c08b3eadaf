"""Servers on loopback that answer as the documents of Openverse and of MediaWiki's Action API say."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.results = {"openverse": {}, "commons": {}}  # addresses, by query
        self.files = {}  # (status, headers, body), by path
        self.troubles = {}  # replies that come first, by path
        self.requests = []  # (path, parameters, headers, time)

    def add(self, path, body, status=200, **headers):
        self.files[path] = (status, headers, body)
        return self.address + path

    def asked(self, prefix):
        return [request for request in self.requests if request[0].startswith(prefix)]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        parameters = dict(parse_qsl(url.query))
        server.requests.append((url.path, parameters, self.headers, time.monotonic()))
        trouble = server.troubles[url.path].pop(0) if server.troubles.get(url.path) else None
        if "(" not in self.headers["User-Agent"]:
            trouble = 403, {}, b"Please set a user agent with contact information."
        api = {"/v1/images/": self.openverse, "/w/api.php": self.commons}.get(url.path)
        status, headers, body = trouble or (api(parameters) if api else server.files.get(url.path, (404, {}, b"")))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def openverse(self, parameters):
        page, size = int(parameters["page"]), int(parameters["page_size"])
        if size > 20 or page * size > 240:
            return 401, {}, {"detail": "This needs a key."}
        found = self.server.results["openverse"].get(parameters["q"], [])
        pages = -(-len(found) // size)
        if page > max(pages, 1):
            return 400, {}, {"detail": "There is no such page."}
        terms = {"license": "by", "license_version": "2.0", "license_url": "by-terms", "creator": None}
        results = [{"url": address, "foreign_landing_url": f"{address}?page", **terms} for address in found]
        body = {"result_count": len(found), "page_count": pages, "page_size": size, "page": page}
        return 200, {}, body | {"results": results[(page - 1) * size : page * size]}

    def commons(self, parameters):
        """Ten files a batch, not in the order of their rank, with their details spread over two replies."""
        assert (parameters["gsrnamespace"], parameters["maxlag"], parameters["iiurlwidth"]) == ("6", "5", "500")
        found = self.server.results["commons"].get(parameters["gsrsearch"].removeprefix("filetype:bitmap "), [])
        offset, is_second = int(parameters.get("gsroffset", 0)), "iicontinue" in parameters
        terms = {"LicenseShortName": {"value": "CC BY-SA 4.0"}, "Artist": {"value": '<a href="x">R&amp;D</a>'}}
        pages = [
            {"index": rank + 1}
            | ({"imageinfo": [{"thumburl": address, "url": "", "extmetadata": terms}]} if rank % 2 == is_second else {})
            for rank, address in list(enumerate(found))[offset : offset + 10][::-1]
        ]
        body = {"query": {"pages": pages}} if pages else {}
        if pages and not is_second:
            return 200, {}, body | {"continue": {"iicontinue": "next", "gsroffset": offset, "continue": "||"}}
        onward = {"continue": {"gsroffset": offset + 10, "continue": "gsroffset||"}}
        return 200, {}, body | {"batchcomplete": True} | (onward if offset + 10 < len(found) else {})

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
