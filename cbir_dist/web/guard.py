"""What every request passes through: the checks, the headers, and errors as JSON."""

from typing import Any

from tornado.http1connection import HTTP1Connection
from tornado.log import app_log
from tornado.web import HTTPError, RequestHandler, stream_request_body

from cbir_dist.display.text import to_json, visible
from cbir_dist.errors import BadImageError, CbirError, UsageError
from cbir_dist.web.access import Access, is_cross_site
from cbir_dist.web.image_ids import GoneError

MAX_UPLOAD_BYTES = 64_000_000

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Server": "cbir-dist",
}
#: The HTTP status of an error is that of the first class here to which it belongs.
_STATUSES = ((UsageError, 400), (GoneError, 410), (BadImageError, 422), (CbirError, 503))


class RefusedError(HTTPError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(status)
        self.message = message


@stream_request_body  # so that `prepare` can refuse a request before its body is read
class Guarded(RequestHandler):
    #: The page's own files hold nothing of the index, and a link from anywhere may open them.
    public = False
    max_body_bytes = 0
    #: What the metrics and the logs call these requests.
    route: str

    @property
    def access(self) -> Access:
        access: Access = self.settings["access"]
        return access

    def initialize(self) -> None:
        self.upload = bytearray()

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        headers = self.request.headers
        if not self.access.knows_host(headers.get("Host", "")):
            raise RefusedError(403, "Unknown host name; start the server with --allow-host NAME.")
        if not self.public and is_cross_site(headers):
            raise RefusedError(403, "Requests from other sites are refused.")
        if not self.public and not self.is_authorised():
            raise RefusedError(401, "The token is missing or wrong; `cbir serve` printed it.")
        length = headers.get("Content-Length", "0")
        if not length.isdecimal() or float(length) > self.max_body_bytes:
            raise RefusedError(
                413, f"The request is too large; the limit here is {self.max_body_bytes:,} bytes."
            )
        assert isinstance(self.request.connection, HTTP1Connection)
        self.request.connection.set_max_body_size(self.max_body_bytes)  # for chunked bodies

    def data_received(self, chunk: bytes) -> None:
        self.upload += chunk

    def answer(self, record: dict[str, Any]) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(to_json(record))

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details["exc_info"][1] if "exc_info" in details else None
        message = error.message if isinstance(error, RefusedError) else f"{self._reason}."
        if isinstance(error, CbirError):
            self.set_status(next(status for kind, status in _STATUSES if isinstance(error, kind)))
            message = str(error)
        if status_code == 401:
            self.set_header("WWW-Authenticate", "Bearer")
        self.answer({"error": visible(message)})

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if not isinstance(value, CbirError | HTTPError):  # those are expected, and sent as answers
            # Tornado's own message has the URL, and so a picture's key.
            app_log.error("A request for %s failed", self.route, exc_info=value)

    def is_authorised(self) -> bool:
        scheme, _, token = self.request.headers.get("Authorization", "").partition(" ")
        return self.access.accepts(token if scheme.lower() == "bearer" else None)
