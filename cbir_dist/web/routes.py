"""The page's files and the JSON API."""

import logging
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

from tornado.web import Application, HTTPError

from cbir_dist.display.text import visible
from cbir_dist.web.access import Access
from cbir_dist.web.background import Background
from cbir_dist.web.guard import MAX_UPLOAD_BYTES, Guarded
from cbir_dist.web.handler import MAX_RESULTS, ApiHandler
from cbir_dist.web.list_handlers import PageHandler, SelectionHandler
from cbir_dist.web.monitoring import Monitor
from cbir_dist.web.search_handler import MAX_MARKS, SearchHandler
from cbir_dist.web.service import IndexService

_SIDES = {"thumbnail": 420, "large": 1600}
_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
#: Apart from the answers, so that a page of slow thumbnails does not hold up a search.
_PICTURES = ThreadPoolExecutor(6, "cbir-picture")


class _Asset(Guarded):
    route, public = "page", True

    def get(self, name: str) -> None:
        name = name or "index.html"
        if name not in self.settings["assets"]:
            raise HTTPError(404)
        self.set_header("Content-Type", f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8")
        self.finish(self.settings["assets"][name])


class _Health(Guarded):
    """For a load balancer, which has no token. A server with an open snapshot can answer."""

    route, public = "healthz", True

    def get(self) -> None:
        self.answer({"status": "ok"})

    head = get


class _Metrics(ApiHandler):
    route = "metrics"

    async def get(self) -> None:
        await self.compute(self.service.latest)
        self.set_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.finish(self.settings["monitor"].text())


class _Info(ApiHandler):
    route = "info"

    async def get(self) -> None:
        limits = {"upload_bytes": MAX_UPLOAD_BYTES, "results": MAX_RESULTS, "marks": MAX_MARKS}
        info = await self.compute(self.service.info)
        self.answer(info | {"limits": limits, "picture_key": self.access.picture_key})


class _Sample(ApiHandler):
    route, parameters = "sample", ("count", "seed")

    async def get(self) -> None:
        count, seed = self.number("count", 60, 1, MAX_RESULTS), self.number("seed", 0, 0, 10**12)
        snapshot = await self.compute(self.service.latest)
        images = await self.compute(snapshot.sample, count, seed)
        self.answer({**snapshot.version, "images": images})


class _Picture(ApiHandler):
    route, parameters = "picture", ("key", "check")
    pool = _PICTURES

    def is_authorised(self) -> bool:
        key = self.get_query_argument("key", "")
        return super().is_authorised() or self.access.shows_pictures(key)

    async def get(self, image_id: str, size: str) -> None:
        checked = self.flag("check", False)
        jpeg = await self.compute(self.service.picture, image_id, _SIDES[size], checked)
        self.set_header("Content-Type", "image/jpeg")
        # The browser may keep it, but must ask by its ETag whether the file is still there.
        self.set_header("Cache-Control", "private, no-cache")
        self.finish(jpeg)


class _Skipped(ApiHandler):
    route, parameters = "skipped", ("offset", "limit")

    async def get(self) -> None:
        offset, limit = self.window()
        snapshot = await self.compute(self.service.latest)
        rows = await self.compute(lambda: snapshot.skipped)
        shown = rows[offset : offset + limit]
        ignored = {visible(kind): n for kind, n in snapshot.view.snapshot.ignored.items()}
        self.answer({**snapshot.version, "total": len(rows), "files": shown, "ignored": ignored})


def application(service: IndexService, access: Access, log: logging.Handler | None) -> Application:
    monitor = Monitor(service, log)
    assets = {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}
    return Application(
        [
            ("/healthz", _Health),
            ("/metrics", _Metrics),
            ("/api/info", _Info),
            ("/api/sample", _Sample),
            ("/api/search", SearchHandler),
            (f"/api/images/([^/]+)/({'|'.join(_SIDES)})", _Picture),
            ("/api/(duplicates|clusters|audit)", PageHandler),
            ("/api/(clusters|audit)/(selection|csv)", SelectionHandler),
            ("/api/skipped", _Skipped),
            ("/(.*)", _Asset),
        ],
        service=service,
        background=Background(),
        access=access,
        assets=assets,
        monitor=monitor,
        log_function=monitor.finished,
    )
