"""What the handlers of the JSON API share: reading parameters, and computing off the loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from cbir_dist.errors import UsageError
from cbir_dist.web.guard import Guarded
from cbir_dist.web.service import IndexService

T = TypeVar("T")

MAX_RESULTS = 1000


class ApiHandler(Guarded):
    parameters: tuple[str, ...] = ()
    pool = ThreadPoolExecutor(3, "cbir-answer")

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
