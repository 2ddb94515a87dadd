"""Each page's examples, run in order as a reader would, in a folder of the sample photographs.

`sh` and `python` blocks run, and a block marked `title="NAME"` is saved under that name. What
cannot run here (installing, containers, a server) is a `console` block, left to other tests.
"""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote

import pytest

import cbir_dist
from tests.s3 import KEY, SECRET, Bucket

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r'^ *```(\w*)(?: title="(.+?)")?\n(.*?)^ *```$', re.M | re.S)
RUN, SHOWN = {"sh", "python"}, {"console", "csv", "text", "toml"}
NEEDS_A_SHELL = re.compile(r"[|&;<>$*`~]")


def text_of(page):
    return page.read_text(encoding="utf-8")


def each(pages):
    return pytest.mark.parametrize(
        "page", pages, ids=lambda page: page.relative_to(ROOT).as_posix()
    )


def examples(page):
    return [block for block in BLOCK.findall(text_of(page)) if block[0] in RUN or block[1]]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    runpy.run_path(str(ROOT / "jobs/sample_photos.py"))["write_samples"](folder)
    return folder


@contextmanager
def environment(client, variables):
    """Set variables here and on the workers, as a shell does for a local cluster."""

    def swap(values):
        before = {name: os.environ.pop(name, None) for name in values}
        os.environ.update({name: value for name, value in values.items() if value is not None})
        return before

    here, there = swap(variables), client.run(swap, variables)
    try:
        yield
    finally:
        swap(here)
        for worker, before in there.items():
            client.run(swap, before, workers=[worker])


@pytest.fixture
def photos_bucket(s3_server, client, samples, tmp_path):
    """The samples at s3://photos/raw on the test server: public, and open to a profile `photos`."""
    bucket = Bucket(s3_server, "photos", s3_server.endpoint)
    bucket.client.create_bucket(Bucket="photos")
    bucket.upload(samples, "raw")
    public = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    policy = {
        "Version": "2012-10-17",
        "Statement": [public | {"Resource": "arn:aws:s3:::photos/*"}],
    }
    bucket.client.put_bucket_policy(Bucket="photos", Policy=json.dumps(policy))
    for key in bucket.keys() if s3_server.kind == "moto" else ():  # its HEAD heeds only ACLs
        bucket.client.put_object_acl(Bucket="photos", Key=key, ACL="public-read")
    profiles = tmp_path / "credentials"
    profiles.write_text(f"[photos]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n")
    with environment(client, bucket.environment | {"AWS_SHARED_CREDENTIALS_FILE": str(profiles)}):
        yield
    for key in bucket.keys(""):
        bucket.delete(key)
    bucket.client.delete_bucket(Bucket="photos")


def run_line(line, cbir):
    """A plain `cbir` command runs in this process, which spares it the start of a cluster."""
    words = shlex.split(line, comments=True)
    if words[:1] == ["cbir"] and not NEEDS_A_SHELL.search(" ".join(words)):
        finished = cbir(*words[1:])
        assert finished.status == 0, f"{line}\n{finished.err}"
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        command = ["bash", "-euo", "pipefail", "-c", line]
        subprocess.run(command, check=True, env=os.environ | {"PATH": path})


@each(list(filter(examples, PAGES)))
def test_the_examples_run(page, samples, client, cbir, tmp_path, monkeypatch, request):
    code = re.sub(r"#.*", "", "".join(block[2] for block in examples(page)))
    if "dinov2" in code or "siglip" in code:
        pytest.importorskip("transformers", reason="needs the deep extra")
    if "s3://" in code:
        request.getfixturevalue("photos_bucket")
    shutil.copytree(samples, tmp_path / "photos")
    reader = ModuleType("reader")
    monkeypatch.setitem(sys.modules, "reader", reader)  # dataclasses look their module up
    with chdir(tmp_path), client.as_current():
        first_use = re.search(r'--to index\b|build\(.*"index"|(cbir \w+ index\b|\("index")', code)
        if first_use and first_use[1]:  # the page takes an index as given
            cbir_dist.build("photos", "index", progress=False)
        for language, title, block in examples(page):
            if title:
                Path(title).write_text(block, encoding="utf-8")
            elif language == "python":
                exec(compile(block, f"<a block of {page.name}>", "exec"), vars(reader))
            else:
                for line in block.replace("\\\n", "").splitlines():
                    run_line(line, cbir)
    assert all(value.complete for value in vars(reader).values() if hasattr(value, "complete"))
    for marker in tmp_path.rglob("cbir-index.json"):
        assert cbir_dist.verify(marker.parent) == [] and len(cbir_dist.open_index(marker.parent))


@each(PAGES)
def test_every_block_says_what_it_is(page):
    """Or an example could escape the test above unnoticed."""
    blocks = BLOCK.findall(text_of(page))
    assert 2 * len(blocks) == text_of(page).count("```")
    assert {language for language, _, _ in blocks} <= RUN | SHOWN


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", text_of(page)), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each(PAGES)
def test_relative_links_lead_somewhere(page):
    prose = re.sub(r"`.*?`", "", BLOCK.sub("", text_of(page)))
    for link in re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
