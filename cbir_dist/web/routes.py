"""The page's files and the JSON API."""

import asyncio
import logging
import math
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
from tornado.httputil import HTTPFile, HTTPInputError, parse_body_arguments
from tornado.iostream import StreamClosedError
from tornado.web import Application, HTTPError

from cbir_dist.analysis.kmeans import MAX_CENTRES
from cbir_dist.display.text import visible
from cbir_dist.errors import BadImageError, UsageError
from cbir_dist.images.decode import Region
from cbir_dist.web.access import Access
from cbir_dist.web.background import Background
from cbir_dist.web.batches import Batches
from cbir_dist.web.grouped_rows import GroupedRows, Selection
from cbir_dist.web.guard import MAX_UPLOAD_BYTES, Guarded
from cbir_dist.web.image_ids import GoneError
from cbir_dist.web.monitoring import Monitor
from cbir_dist.web.searches import Search, prepare
from cbir_dist.web.service import IndexService

T = TypeVar("T")

MAX_RESULTS = 1000
MAX_MARKS = 200
#: For all the fields of a form but its file. Tornado has the same limit for a URL.
_MAX_FIELD_BYTES = 65_536
_MAX_SELECTION_BYTES = 16_000_000
#: The start of a JSON object or of a URL-encoded form, and of no image.
_FIELDS = re.compile(rb'\s{0,99}\{\s{0,99}"|[a-z_]{1,20}=')
_SIDES = {"thumbnail": 420, "large": 1600}
_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
#: Two pools, so that a page of slow thumbnails does not hold up a search.
_ANSWERS, _PICTURES = ThreadPoolExecutor(3, "cbir-answer"), ThreadPoolExecutor(6, "cbir-picture")
_SCANS = Batches(_ANSWERS)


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


class _Api(Guarded):
    parameters: tuple[str, ...] = ()
    pool = _ANSWERS

    @property
    def service(self) -> IndexService:
        service: IndexService = self.settings["service"]
        return service

    def prepare(self) -> None:
        super().prepare()
        self.check_parameters()

    def check_parameters(self) -> None:
        if unknown := sorted(self.request.query_arguments.keys() - self.parameters):
            known = ", ".join(self.parameters) or "none"
            raise UsageError(f"There is no parameter {unknown[0][:40]!r}; this takes {known}.")

    async def compute(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self.pool.submit(function, *arguments))

    def decode_argument(self, value: bytes, name: str | None = None) -> str:
        try:
            return value.decode()
        except UnicodeError:
            what = (name or "The address")[:40]
            raise UsageError(f"{what} is not UTF-8 text; a file's part needs a filename.") from None

    def single(self, name: str, strip: bool = True) -> str | None:
        """A form sends the fields that were left empty, too. They count as not given."""
        values = list(filter(None, self.get_query_arguments(name, strip)))
        if len(values) > 1:
            raise UsageError(f"Give one {name} in each request.")
        return values[0] if values else None

    def flag(self, name: str, default: bool) -> bool:
        text = (self.single(name) or str(default)).lower()
        if text not in ("true", "false", "1", "0"):
            raise UsageError(f"{name} must be true or false.")
        return text in ("true", "1")

    def number(self, name: str, default: int, least: int, most: int) -> int:
        text = self.single(name) or str(default)
        if not (text.isdecimal() and len(text) <= 20 and least <= int(text) <= most):
            raise UsageError(f"{name} must be a whole number from {least} to {most:,}.")
        return int(text)

    def window(self) -> tuple[int, int]:
        return self.number("offset", 0, 0, 10**12), self.number("limit", 100, 1, MAX_RESULTS)


class _Metrics(_Api):
    route = "metrics"

    async def get(self) -> None:
        await self.compute(self.service.latest)
        self.set_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.finish(self.settings["monitor"].text())


class _Info(_Api):
    route = "info"

    async def get(self) -> None:
        limits = {"upload_bytes": MAX_UPLOAD_BYTES, "results": MAX_RESULTS, "marks": MAX_MARKS}
        info = await self.compute(self.service.info)
        self.answer(info | {"limits": limits, "picture_key": self.access.picture_key})


class _Sample(_Api):
    route, parameters = "sample", ("count", "seed")

    async def get(self) -> None:
        count, seed = self.number("count", 60, 1, MAX_RESULTS), self.number("seed", 0, 0, 10**12)
        snapshot = await self.compute(self.service.latest)
        images = await self.compute(snapshot.sample, count, seed)
        self.answer({**snapshot.version, "images": images})


class _Search(_Api):
    route = "search"
    parameters = (
        *("image", "key", "text", "k", "like", "unlike"),
        *("filter", "max_distance", "group_by", "region", "skip_gone", "preview"),
    )
    max_body_bytes = MAX_UPLOAD_BYTES

    async def get(self) -> None:
        await self._search(None)

    async def post(self) -> None:
        body, kind = bytes(self.upload), self.request.headers.get("Content-Type", "")
        self.upload.clear()
        if _FIELDS.match(body):  # the type cannot tell, as curl gives a file that of a form
            raise UsageError(
                "The body must be an image or multipart/form-data; put parameters in the URL."
            )
        upload = self._read_form(kind, body) if kind.startswith("multipart/form-data") else body
        try:
            await self._search(upload)
        except BadImageError as error:
            if upload is None:
                raise
            raise BadImageError(f"Cannot use that file: {error}; give another image.") from error

    def _read_form(self, kind: str, body: bytes) -> bytes | None:
        """The form's file, if it has one. Its other fields join the URL's parameters."""
        parts: dict[str, list[HTTPFile]] = {}
        fields = self.request.query_arguments
        try:
            parse_body_arguments(kind, body, fields, parts)
        except HTTPInputError as error:
            raise UsageError(f"Cannot read the form. {str(error)[:200]}.") from error
        if sum(len(value) for values in fields.values() for value in values) > _MAX_FIELD_BYTES:
            raise UsageError("The form's fields are too long; an image's part needs a filename.")
        self.check_parameters()
        uploads = [file.body for named in parts.values() for file in named]
        if len(uploads) > 1:
            raise UsageError("Give one file in each request.")
        return uploads[0] if uploads else None

    async def _search(self, upload: bytes | None) -> None:
        image, key, text = self.single("image"), self.single("key", False), self.single("text")
        images = sum(given is not None for given in (upload, image, key))
        if images > 1 or (not images and text is None):
            raise UsageError("Give one of a file, an image's id and a key; or text; or both.")
        like, unlike = self.get_query_arguments("like"), self.get_query_arguments("unlike")
        if len(like) + len(unlike) > MAX_MARKS:
            raise UsageError(f"Mark at most {MAX_MARKS} images.")
        request = Search(
            image=image,
            key=key,
            upload=upload,
            text=text,
            like=like,
            unlike=unlike,
            filter=self.single("filter") or "{}",
            region=_region(self.single("region")),
            skip_gone=self.flag("skip_gone", False),
            preview=self.flag("preview", True),
            options={
                "k": self.number("k", 12, 1, MAX_RESULTS),
                "max_distance": self._decimal("max_distance", 0.25),
                "group_by": self.single("group_by"),
            },
        )
        answer, rest = await self.compute(prepare, self.service, request)
        if rest is not None:
            answer["hits"] = await asyncio.wrap_future(_SCANS.submit(*rest))
        self.answer(answer)

    def _decimal(self, name: str, example: float) -> float | None:
        text = self.single(name)
        try:
            return None if text is None else float(text)
        except ValueError:
            raise UsageError(f"{name} must be a number, such as {example}.") from None


def _region(text: str | None) -> Region | None:
    if text is None:
        return None
    try:  # a page's cropping tool gives fractions of a pixel
        left, top, right, bottom = map(float, text.replace(",", " ").split())
        return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)
    except (ValueError, OverflowError):
        raise UsageError("region must be left,top,right,bottom, such as 0,0,640,480.") from None


class _Picture(_Api):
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


class _Analysis(_Api):
    """Its `route` is also the method of `Index` that gives the rows."""

    def prepare(self) -> None:
        self.route = self.path_args[0]
        self.parameters += {"clusters": ("k",), "audit": ("label",)}.get(self.route, ())
        super().prepare()

    async def rows(self, renew: bool) -> GroupedRows | None:
        """None if it has answered that they are not there yet."""
        snapshot = await self.compute(self.service.latest)
        given = self.single("filter") or "{}"
        options: dict[str, Any] = {"where": self.service.where(snapshot, given)}
        if self.single("k"):
            options["k"] = self.number("k", 0, 1, MAX_CENTRES)
        if label := self.single("label", False):
            options["label"] = label
        background: Background = self.settings["background"]
        try:
            rows = background.rows(snapshot, self.route, options, renew)
        except UsageError as error:  # the user never saw the SQL
            if options["where"] is None:
                raise
            raise UsageError(str(error).replace(repr(options["where"]), given)) from error
        if isinstance(rows, GroupedRows):
            return rows
        self.set_status(202)
        self.answer({"running": True, "task": rows})
        return None


class _Page(_Analysis):
    parameters = ("filter", "offset", "limit", "group", "per_group")

    async def get(self, _: str) -> None:
        offset, limit = self.window()
        group, per_group = self.single("group"), self.number("per_group", 10**12, 1, 10**12)
        if rows := await self.rows(renew=not offset):
            self.answer(await self.compute(rows.page, offset, limit, group, per_group))


class _Selection(_Analysis):
    parameters = ("filter",)
    max_body_bytes = _MAX_SELECTION_BYTES

    async def post(self, _: str, form: str) -> None:
        try:
            selection = msgspec.json.decode(self.upload, type=Selection)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise UsageError(f"Cannot read the selection: {str(error)[:200]}.") from error
        if not (rows := await self.rows(renew=False)):
            return
        if form == "selection":
            self.answer(await self.compute(rows.carried_over, selection))
            return
        if selection.run != rows.snapshot.version["run"]:
            raise GoneError("The index has changed since this list was made; reload the page.")
        self.set_header("Content-Type", "text/csv; charset=utf-8")
        chunks = await self.compute(rows.csv, selection)
        with suppress(StreamClosedError):  # the download was cancelled
            while chunk := await self.compute(next, chunks, b""):
                self.write(chunk)
                await self.flush()


class _Skipped(_Api):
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
            ("/api/search", _Search),
            (f"/api/images/([^/]+)/({'|'.join(_SIDES)})", _Picture),
            ("/api/(duplicates|clusters|audit)", _Page),
            ("/api/(clusters|audit)/(selection|csv)", _Selection),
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
