"""/api/duplicates, /api/clusters and /api/audit: pages and selections."""

from contextlib import suppress
from typing import Any

import msgspec
from tornado.iostream import StreamClosedError

from cbir_dist.analysis.kmeans import MAX_CENTRES
from cbir_dist.errors import UsageError
from cbir_dist.web.background import Background
from cbir_dist.web.grouped_rows import GroupedRows, Selection
from cbir_dist.web.handler import ApiHandler
from cbir_dist.web.image_ids import GoneError

_MAX_SELECTION_BYTES = 16_000_000


class _Analysis(ApiHandler):
    """Its `route` is also the method of `Index` that gives the rows."""

    def prepare(self) -> None:
        self.route = self.path_args[0]
        self.parameters += {"clusters": ("k",), "audit": ("label",)}.get(self.route, ())
        super().prepare()

    async def rows(self, renew: bool) -> GroupedRows | None:
        """If they are not ready, this answers 202 and returns None."""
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
        except UsageError as error:  # quote the user's JSON filter, not our SQL for it
            if options["where"] is None:
                raise
            raise UsageError(str(error).replace(repr(options["where"]), given)) from error
        if isinstance(rows, GroupedRows):
            return rows
        self.set_status(202)
        self.answer({"running": True, "task": rows})
        return None


class PageHandler(_Analysis):
    parameters = ("filter", "offset", "limit", "group", "per_group")

    async def get(self, _: str) -> None:
        offset, limit = self.window()
        group, per_group = self.single("group"), self.number("per_group", 10**12, 1, 10**12)
        if rows := await self.rows(renew=not offset):
            self.answer(await self.compute(rows.page, offset, limit, group, per_group))


class SelectionHandler(_Analysis):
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
