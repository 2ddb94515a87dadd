"""Options for each location: in Python, in a job's file and on the command line."""

import json

import click
import pytest

from cbir_dist import cli
from cbir_dist.cli.storage_option import storage_option
from cbir_dist.storage.clients import Storages, options_for
from tests.s3 import SECRET
from tests.support import write_collection

OPTIONS = {
    "s3://b/public/own/": {"anon": False},
    "s3a://b/public": {"anon": True},
    "s3": {"profile": "p"},
    "https://host": {"headers": {"A": "b"}},
    "secret": "x",
}


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("s3a://b/a", {"secret": "x", "profile": "p"}),
        ("s3://b/public", {"secret": "x", "profile": "p", "anon": True}),
        ("s3://b/publication", {"secret": "x", "profile": "p"}),
        ("s3://b/public/own/a", {"secret": "x", "profile": "p", "anon": False}),
        ("gs://b/public", {"secret": "x"}),
        ("https://host/a", {"headers": {"A": "b"}}),
        ("https://host.other/a", {}),
        ("http://host/a", {}),
    ],
)
def test_the_longest_prefix_wins_and_flat_options_never_reach_a_web_server(location, expected):
    assert options_for(location, OPTIONS) == expected


def test_a_client_is_shared_until_the_aws_settings_change(bucket, monkeypatch):
    def client():
        return Storages(bucket.options).of(bucket.url)

    first, second, third = client(), client(), client()
    assert second in (first, third)  # a client's time may run out once
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "renewed")
    assert client() is not third


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("anon=True", {"anon": True}),
        ("s3:secret=123", {"s3": {"secret": "123"}}),
        ("endpoint_url=http://h:1/a:b=c", {"endpoint_url": "http://h:1/a:b=c"}),
        (
            "s3://b/day=1:config_kwargs.read_timeout=5",
            {"s3://b/day=1": {"config_kwargs": {"read_timeout": 5}}},
        ),
        ("https://h:8443:headers.X-Id=7", {"https://h:8443": {"headers": {"X-Id": "7"}}}),
        ('sftp:port="22"', {"sftp": {"port": "22"}}),
    ],
)
def test_the_command_line_form(text, expected):
    command = click.command()(storage_option(lambda storage_options: storage_options))
    assert command(["--storage-option", text], standalone_mode=False) == expected


def test_every_command_takes_it_and_a_wrong_one_is_not_repeated(capfd):
    for name in cli.cbir.commands:
        assert cli.run([name, "--storage-option", "hunter2"]) == 2
        message = capfd.readouterr().err
        assert "is not [LOCATION:]KEY=VALUE" in message and "hunter2" not in message


def test_a_public_source_with_a_private_index(bucket, proxy, tmp_path, cbir):
    bucket.upload(write_collection(tmp_path / "photos", 3), "raw")
    statement = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    statement["Resource"] = [f"arn:aws:s3:::{bucket.name}{rest}" for rest in ("", "/raw/*")]
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
    proxy.rule = lambda *_: 403 if b"credential=" in proxy.head.lower() else None
    source, index = f"{bucket.url}/raw", f"{bucket.url}/index"
    given = [f"s3:{key}={value}" for key, value in bucket.options.items()]
    given += [f"{source}:anon=true", f"{source}:endpoint_url={proxy.endpoint}"]
    (tmp_path / "job.toml").write_text(
        f"""index = "{index}"
        [storage_options."{source}"]
        anon = true
        endpoint_url = "{proxy.endpoint}"
        """
    )
    for *arguments, count in (
        ("index", source, "--to", index, "--descriptor", "cdh", 5),
        ("job", tmp_path / "job.toml", "--report", f"{bucket.url}/report.json", 3),
        ("query", index, f"{source}/red/000.jpg", "--html", f"{bucket.url}/hits.html", 5),
        ("query", index, f"{source}/red/000.jpg", "--out", tmp_path / "hits.parquet", 5),
        ("export", index, f"{bucket.url}/export", 5),
        ("rollback", index, 1, 5),
        *((name, index, 5) for name in ("update", "info", "sources", "verify", "vacuum")),
    ):
        finished = cbir(*arguments, *(f"--storage-option={text}" for text in given[:count]))
        assert finished.status == 0, finished.err
        assert SECRET not in finished.out + finished.err
    assert b"data:image" in bucket.get("hits.html")
    assert not any(SECRET.encode() in bucket.get(key) for key in bucket.keys(""))
