"""A real server on a free loopback port, in a thread, and ways to use it."""

import asyncio
import json
import threading
import time
from concurrent.futures import Future
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from cbir_dist.web.server import listening
from cbir_dist.web.service import IndexService


class Answer(NamedTuple):
    status: int
    headers: Any
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Site(NamedTuple):
    url: str
    token: str | None = None

    @property
    def link(self):
        """What `cbir serve` prints."""
        return f"{self.url}#token={self.token}"

    def request(self, path, body=None, headers=None, **parameters):
        """GET, or POST if there is a body."""
        target = f"{path}?{urlencode(parameters, doseq=True)}"
        bearer = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        headers = bearer | (headers or {})
        with closing(HTTPConnection(urlsplit(self.url).netloc)) as connection:
            connection.request("GET" if body is None else "POST", target, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def api(self, name, body=None, **parameters):
        answer = self.request(f"/api/{name}", body, **parameters)
        assert answer.status in (200, 202), answer.body
        return answer.json

    def until(self, name, condition, **parameters):
        while not condition(answer := self.api(name, **parameters)):
            time.sleep(0.05)
        return answer

    def images(self):
        return {image["name"]: image for image in self.api("sample", count=1000)["images"]}

    def thumbnail(self, image, headers=None):
        return self.request(f"/api/images/{image['id']}/thumbnail", headers=headers)

    def metrics(self):
        lines = self.request("/metrics").body.decode().splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if line[0] != "#"}


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


@contextmanager
def serving(index, client, allowed_hosts=(), token="a+token/of=some.length", port=0, **options):
    service, started, stop = IndexService(index, client=client, **options), Future(), Future()

    async def run():
        async with listening(service, "127.0.0.1", port, allowed_hosts, token) as address:
            started.set_result(address)
            await asyncio.wrap_future(stop)

    thread = threading.Thread(target=asyncio.run, args=(run(),))
    thread.start()
    try:
        address = started.result(60)
        yield Site(address.url, address.access.token)
    finally:
        stop.set_result(None)
        thread.join()
