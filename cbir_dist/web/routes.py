"""The page's files and the JSON API."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any, TypeVar

from tornado.web import Application, HTTPError

from cbir_dist.errors import BadImageError, UsageError
from cbir_dist.web.access import Access
from cbir_dist.web.duplicates import DuplicatesService
from cbir_dist.web.guard import MAX_UPLOAD_BYTES, Guarded
from cbir_dist.web.service import IndexService

T = TypeVar("T")

MAX_RESULTS = 1000
MAX_MARKS = 200
_SIDES = {"thumbnail": 420, "large": 1600}
_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
#: Two pools, so that a page of slow thumbnails does not hold up a search.
_ANSWERS, _PICTURES = ThreadPoolExecutor(3, "cbir-answer"), ThreadPoolExecutor(6, "cbir-picture")


class _Asset(Guarded):
    public = True

    def get(self, name: str) -> None:
        name = name or "index.html"
        if name not in self.settings["assets"]:
            raise HTTPError(404)
        self.set_header("Content-Type", f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8")
        self.finish(self.settings["assets"][name])


class _Api(Guarded):
    parameters: tuple[str, ...] = ()
    pool = _ANSWERS

    @property
    def service(self) -> IndexService:
        service: IndexService = self.settings["service"]
        return service

    def prepare(self) -> None:
        super().prepare()
        if unknown := sorted(self.request.query_arguments.keys() - self.parameters):
            known = ", ".join(self.parameters) or "none"
            raise UsageError(f"There is no parameter {unknown[0][:40]!r}; this takes {known}.")

    async def compute(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self.pool.submit(function, *arguments))

    def number(self, name: str, default: int, least: int, most: int) -> int:
        text = self.get_query_argument(name, str(default))
        if not (text.isdecimal() and len(text) <= 20 and least <= int(text) <= most):
            raise UsageError(f"{name} must be a whole number from {least} to {most:,}.")
        return int(text)

    def window(self) -> tuple[int, int]:
        return self.number("offset", 0, 0, 10**12), self.number("limit", 100, 1, MAX_RESULTS)


class _Info(_Api):
    async def get(self) -> None:
        limits = {"upload_bytes": MAX_UPLOAD_BYTES, "results": MAX_RESULTS, "marks": MAX_MARKS}
        info = await self.compute(self.service.info)
        self.answer(info | {"limits": limits, "picture_key": self.access.picture_key})


class _Sample(_Api):
    parameters = ("count", "seed")

    async def get(self) -> None:
        count, seed = self.number("count", 60, 1, MAX_RESULTS), self.number("seed", 0, 0, 10**12)
        snapshot = await self.compute(self.service.latest)
        images = await self.compute(snapshot.sample, count, seed)
        self.answer({"snapshot": snapshot.number, "images": images})


class _Search(_Api):
    parameters = ("image", "text", "k", "like", "unlike")
    max_body_bytes = MAX_UPLOAD_BYTES

    async def get(self) -> None:
        only_words = self.get_query_arguments("text") and not self.get_query_arguments("image")
        await self._search(None if only_words else self.get_query_argument("image", ""))

    async def post(self) -> None:
        if self.get_query_arguments("image"):
            raise UsageError("Search by id with GET, or by a file with POST, not by both.")
        try:
            await self._search(bytes(self.upload))
        except BadImageError as error:
            raise BadImageError(f"Cannot use that file: {error}; give another image.") from error

    async def _search(self, query: str | bytes | None) -> None:
        k = self.number("k", 12, 1, MAX_RESULTS)
        text = self.get_query_argument("text", None)
        if len(self.get_query_arguments("text")) > 1:
            raise UsageError("Give one text in each request.")
        like, unlike = self.get_query_arguments("like"), self.get_query_arguments("unlike")
        if len(like) + len(unlike) > MAX_MARKS:
            raise UsageError(f"Mark at most {MAX_MARKS} images.")
        self.answer(await self.compute(self.service.search, query, text, k, like, unlike))


class _Picture(_Api):
    parameters = ("key",)
    pool = _PICTURES

    def is_authorised(self) -> bool:
        key = self.get_query_argument("key", "")
        return super().is_authorised() or self.access.shows_pictures(key)

    async def get(self, image_id: str, size: str) -> None:
        jpeg = await self.compute(self.service.picture, image_id, _SIDES[size])
        self.set_header("Content-Type", "image/jpeg")
        # An id never comes to mean another picture, so the browser may keep this one.
        self.set_header("Cache-Control", "private, max-age=3600")
        self.finish(jpeg)


class _Duplicates(_Api):
    parameters = ("offset", "limit")

    async def get(self) -> None:
        page = await self.compute(self.settings["duplicates"].page, *self.window())
        if page is None:
            self.set_status(202)
        self.answer(page or {"running": True})


class _Skipped(_Api):
    parameters = ("offset", "limit")

    async def get(self) -> None:
        offset, limit = self.window()
        snapshot = await self.compute(self.service.latest)
        rows = await self.compute(lambda: snapshot.skipped)
        shown = rows[offset : offset + limit]
        self.answer({"snapshot": snapshot.number, "total": len(rows), "files": shown})


def application(service: IndexService, access: Access) -> Application:
    assets = {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}
    return Application(
        [
            ("/api/info", _Info),
            ("/api/sample", _Sample),
            ("/api/search", _Search),
            (f"/api/images/([^/]+)/({'|'.join(_SIDES)})", _Picture),
            ("/api/duplicates", _Duplicates),
            ("/api/skipped", _Skipped),
            ("/(.*)", _Asset),
        ],
        service=service,
        duplicates=DuplicatesService(service),
        access=access,
        assets=assets,
        log_function=lambda handler: None,
    )
