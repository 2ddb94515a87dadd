"""/api/search: its parameters, uploads and forms."""

import asyncio
import math
import re

from tornado.httputil import HTTPFile, HTTPInputError, parse_body_arguments

from cbir_dist.errors import BadImageError, UsageError
from cbir_dist.images.decode import Region
from cbir_dist.web.batches import Batches
from cbir_dist.web.guard import MAX_UPLOAD_BYTES
from cbir_dist.web.handler import MAX_RESULTS, ApiHandler
from cbir_dist.web.searches import Search, prepare

MAX_MARKS = 200
#: For all the fields of a form but its file. Tornado has the same limit for a URL.
_MAX_FIELD_BYTES = 65_536
#: The start of a JSON object or of a URL-encoded form, and of no image.
_FIELDS = re.compile(rb'\s{0,99}\{\s{0,99}"|[a-z_]{1,20}=')
_SCANS = Batches(ApiHandler.pool)


class SearchHandler(ApiHandler):
    route = "search"
    parameters = (
        *("image", "key", "text", "k", "like", "unlike"),
        *("filter", "max_distance", "recall", "group_by", "region", "skip_gone", "preview"),
    )
    max_body_bytes = MAX_UPLOAD_BYTES

    async def get(self) -> None:
        await self._search(None)

    async def post(self) -> None:
        body, kind = bytes(self.upload), self.request.headers.get("Content-Type", "")
        self.upload.clear()
        if _FIELDS.match(body):  # not by Content-Type, as curl labels a raw file as a form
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
                "recall": self._decimal("recall", 0.95),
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
