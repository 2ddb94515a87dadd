"""The manual's `console` examples that start servers, with loopback addresses put in."""

import json
import re
import shlex
import subprocess
from contextlib import ExitStack

from tests.cluster.support import http_status
from tests.deploy.support import ROOT, listening, running, succeed, tool, wait_until
from tests.s3 import free_port
from tests.support import indexed_paths, write_image


def commands(page, first):
    """The lines of the block that starts with `first`, without prompts and comments."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    block = re.search(rf"```console\n(\$ {first}.*?)```", text, re.S)[1]
    return [re.sub(r"^\$ | +#.*", "", line) for line in block.splitlines()]


def test_serve_answers_curl(photos, build, tmp_path):
    tool("curl")
    image = write_image(photos / "cat/whole.jpg", 99)
    build(photos, tmp_path / "index")
    (serve,), (curl,) = commands("browser.md", "cbir serve"), commands("http-api.md", "curl")
    with running(shlex.split(f"{serve} --port 0"), cwd=tmp_path, stdout=subprocess.PIPE) as server:
        url, token = server.stdout.readline().decode().strip().split("#token=")
        command = ["bash", "-c", curl.replace("http://127.0.0.1:8765/", url)]
        assert url and url in command[-1]
        hits = json.loads(succeed(command, {"TOKEN": token}, cwd=tmp_path).out)["hits"]
    assert (len(hits), hits[0]["path"]) == (5, str(image))


def test_a_cluster_of_your_own_with_tls(photos, bucket, tmp_path):
    tool("openssl")
    bucket.upload(photos, "raw")
    script = "\n".join([*commands("deployment.md", "deploy/make-certificates"), "env -0 >~/env"])
    succeed(
        ["bash", "-ec", script],
        bucket.environment | {"HOME": tmp_path, "TMPDIR": tmp_path},
        cwd=ROOT,
    )
    variables = dict(pair.split("=", 1) for pair in (tmp_path / "env").read_text().split("\0")[:-1])
    port, local = free_port(), ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    scheduler, worker, index = (
        line.replace("HOST:8786", f"127.0.0.1:{port}").replace("s3://photos", bucket.url).split()
        for line in commands("deployment.md", "dask scheduler")
    )
    with ExitStack() as stack:
        ports = ["--port", port, "--dashboard-address", f"127.0.0.1:{(web := free_port())}"]
        started = stack.enter_context(running([*scheduler, *local, *ports], variables))
        wait_until(lambda: listening(port), started)
        stack.enter_context(running([*worker, *local, "--nworkers", 1], variables, cwd=tmp_path))
        succeed(index, variables)
        pages = ("/health", "/info/main/workers.html", "/json/counts.json", "/metrics")
        assert [http_status(web, page) for page in pages] == [200, 404, 404, 404]
    assert len(indexed_paths(f"{bucket.url}/index", storage_options=bucket.options)) == 24
