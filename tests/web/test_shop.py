"""What a shop asks of the server: filters, keys, regions, forms, health and metrics."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

import cbir_dist
from tests.deploy.support import ROOT, succeed, tool
from tests.support import picture, write_image
from tests.web.serving import Site, serving

ODD = 'it\'s "odd"; -- /* $$ \\'
COLOURS = ["red", "blue", ODD, "2024-01-31", None, "red"]
ROWS = [
    {
        "sku": f"{n:03d}",
        "product": f"p{n // 3}",
        "colour": COLOURS[n % 6],
        "price": n + 0.1,
        "in stock": n % 2 == 0,
        'a "tag"': [f"t{n % 3}", "all"],
        "added": date(2024, 1, n + 1),
        "cost": n,
    }
    for n in range(24)
]
FILTERABLE = ["product", "colour", "price", "in stock", 'a "tag"', "added", "width", "brightness"]


@pytest.fixture(scope="module")
def folder(_cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    paths = [str(write_image(folder / f"{n:03d}.jpg", n)) for n in range(len(ROWS))]
    options = {"descriptor": "fusion", "key": "sku", "client": _cluster, "progress": False}
    cbir_dist.build(pd.DataFrame(ROWS).assign(path=paths), folder / "index", **options)
    return folder


@pytest.fixture(scope="module")
def shop(folder):
    with serving(folder / "index", None, filterable=FILTERABLE) as site:
        yield site


def skus(answer):
    return [hit["metadata"]["sku"] for hit in answer["hits"]]


def paths(answer):
    return [hit["path"] for hit in answer["hits"]]


def post_form(site, fields, **parameters):
    """Each field is a name and its text, or a name and a file's bytes."""
    body = b""
    for name, value in fields:
        is_file = isinstance(value, bytes)
        heading = f'Content-Disposition: form-data; name="{name}"' + '; filename="a.jpg"' * is_file
        body += f"--edge\r\n{heading}\r\n\r\n".encode()
        body += (value if is_file else value.encode()) + b"\r\n"
    headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    return site.request("/api/search", body + b"--edge--\r\n", headers, **parameters)


@pytest.mark.parametrize(
    ("given", "passes"),
    [
        ({}, lambda row: True),
        ({"colour": ODD}, lambda row: row["colour"] == ODD),
        ({"colour": "2024-01-31"}, lambda row: row["colour"] == "2024-01-31"),
        ({"colour": ["blue", None]}, lambda row: row["colour"] in ("blue", None)),
        ({"colour": {"not": "red"}}, lambda row: row["colour"] != "red"),
        ({"colour": []}, lambda row: False),
        ({"price": {"gt": 3.1, "lte": 9.1}}, lambda row: 3.1 < row["price"] <= 9.1),
        ({"price": [7.1, 8], "width": 64}, lambda row: row["price"] == 7.1),
        ({"in stock": False, "price": {"lt": 9}}, lambda r: not r["in stock"] and r["price"] < 9),
        ({'a "tag"': ["t1", "none"]}, lambda row: "t1" in row['a "tag"']),
        ({"brightness": {"gt": 0}, "price": {"lt": 3}}, lambda row: row["price"] < 3),
        ({"brightness": {"lte": 0}}, lambda row: False),
        ({"added": {"gte": "2024-01-20"}}, lambda row: row["added"].day >= 20),
    ],
)
def test_a_filter_keeps_exactly_the_rows_that_pass(shop, given, passes):
    answer = shop.api("search", key="000", k=99, filter=json.dumps(given))
    assert sorted(skus(answer)) == [row["sku"] for row in ROWS[1:] if passes(row)]


@settings(max_examples=25)
@given(st.text("'\"\\$-/*;() ORx=1\n", min_size=1))
def test_a_value_is_only_ever_a_value(shop, text):
    answer = shop.api("search", key="000", k=99, filter=json.dumps({"colour": [text, "blue"]}))
    assert sorted(skus(answer)) == ["001", "007", "013", "019"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"filter": "price < 5"}, "JSON object"),
        ({"filter": "[" * 5000}, "JSON object"),
        ({"filter": '{"cost": 1}'}, "not a filterable column; use product, colour"),
        ({"filter": '{"price": 1, "price": 2}'}, "twice"),
        ({"filter": '{"price": "1 OR true"}'}, "takes numbers"),
        ({"filter": '{"price": NaN}'}, "takes numbers"),
        ({"filter": '{"price": true}'}, "takes numbers"),
        ({"filter": '{"price": {"max": 1}}'}, "use gte, gt, lte, lt, not"),
        ({"filter": '{"colour": [["red"]]}'}, "takes text"),
        ({"filter": '{"colour": "\\ud800"}'}, "takes text"),
        ({"filter": '{"added": "31/01/24"}'}, "2024-01-31"),
        ({"filter": ["{}", "{}"]}, "one filter"),
        ({"k": [3, 5]}, "one k"),
        ({"key": b"\xff"}, "key is not UTF-8"),
        ({"key": "999"}, "No image has the key"),
        ({"image": "x"}, "Give one of"),
        ({"group_by": "upper(product)"}, "upper(product)"),
        ({"max_distance": "near"}, "must be a number"),
        ({"recall": "most"}, "such as 0.95"),
        ({"recall": 0.9}, "--approximate"),
        ({"max_distance": "nan"}, "0 or more"),
        ({"region": "1,2,3"}, "left,top,right,bottom"),
        ({"region": "0,0,inf,nan"}, "left,top,right,bottom"),
        ({"region": "0,0,65,48"}, "not inside the 64x48"),
        ({"preview": "maybe"}, "true or false"),
    ],
)
def test_a_wrong_search_says_what_is_wrong(shop, parameters, message):
    answer = shop.request("/api/search", **{"key": "000"} | parameters)
    assert answer.status == 400 and message in answer.json["error"]


def test_a_key_a_region_and_a_distance_mean_what_they_do_in_python(shop, folder):
    index, file = cbir_dist.open_index(folder / "index"), folder / "005.jpg"
    hits = index.query(file, exclude_self=True)
    assert paths(shop.api("search", key="005")) == hits.paths
    assert paths(shop.api("search", key="005", max_distance=hits[2].distance)) == hits.paths[:3]
    part = index.query(file, region=(0, 0, 30, 20), exclude_self=True).paths
    assert paths(shop.api("search", key="005", region="0,0,29.5,20")) == part != hits.paths


def test_group_by_gives_the_best_hit_of_each_product(shop):
    search, best = {"key": "005", "filter": '{"in stock": true}'}, {}
    for hit in shop.api("search", k=99, **search)["hits"]:
        best.setdefault(hit["metadata"]["product"], hit["path"])
    assert paths(shop.api("search", k=7, group_by="product", **search)) == [*best.values()][:7]


def test_a_form_holds_a_file_and_parameters(shop, folder):
    data, cheap = (folder / "005.jpg").read_bytes(), '{"price": {"lt": 9}}'
    file, fields = ("image", data), [("filter", cheap), ("region", "0,0,40,40")]
    expected = shop.api("search", data, k=3, **dict(fields))
    assert post_form(shop, [file, *fields], k=3).json == expected
    assert post_form(shop, [file, ("preview", "false")]).json["query"] is None
    assert post_form(shop, [("key", "005")]).json == shop.api("search", key="005")
    blank = [(name, "") for name in ("image", "text", "k", "max_distance", "group_by", "region")]
    assert post_form(shop, [("key", "005"), *blank]).json == shop.api("search", key="005")
    for body in (b"key=005&k=3", b'{"key": "005"}'):
        assert "parameters in the URL" in shop.request("/api/search", body).json["error"]
    for wrong in ([file, file], [file, ("where", "true")], [("text", "x" * 70_000)], []):
        assert post_form(shop, wrong).status == 400
    broken = shop.request("/api/search", b"x", {"Content-Type": "multipart/form-data; boundary=b"})
    assert broken.status == 400


def test_health_needs_no_token_and_metrics_count_many_clients(shop):
    assert Site(shop.url).request("/healthz").json == {"status": "ok"}
    assert Site(shop.url).request("/metrics").status == 401
    keys = [row["sku"] for row in ROWS[:16]]
    alone, before = [shop.api("search", key=key) for key in keys], shop.metrics()
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda key: shop.api("search", key=key), keys)) == alone
    after = shop.metrics()
    for name in (
        'cbir_requests_total{route="search",status="200"}',
        'cbir_request_duration_seconds_bucket{route="search",le="+Inf"}',
        'cbir_request_duration_seconds_count{route="search"}',
    ):
        assert after[name] - before[name] == 16
    assert (after["cbir_images"], after["cbir_snapshot"]) == (24, 1)


def test_filters_in_the_browser(shop, page):
    names = page.locator("#grid .name")
    page.goto(shop.link)
    page.get_by_role("link", name="Search from 001.jpg").click()
    page.get_by_role("button", name="Good").first.click()
    page.locator("summary").click()
    page.get_by_label("colour").fill("red")
    page.get_by_label("in stock").select_option("yes")
    page.get_by_label("added to").fill("2024-01-15")
    page.get_by_label("price from").fill("1.5")
    page.keyboard.press("Enter")
    expect(names).to_have_count(2)
    page.reload()
    expect(page.get_by_label("price from")).to_have_value("1.5")
    expect(page.locator("#marks button")).to_have_count(1)
    page.get_by_role("link", name="Search from 006.jpg").click()
    expect(names).to_have_text(["012.jpg"])
    page.locator("summary").click()
    page.get_by_role("button", name="Clear filters").click()
    expect(names).to_have_count(23)


def test_the_requests_of_the_how_to(build, tmp_path):
    tool("curl")
    text = (ROOT / "docs/shop.md").read_text(encoding="utf-8")
    catalogue = re.search(r"```csv.*\n([^`]*)", text)[1]
    (tmp_path / "products.csv").write_text(catalogue)
    for seed, name in enumerate(re.findall(r"photos/\S+?\.jpg", text)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        picture(seed, (240, 180)).save(tmp_path / name)
    build(tmp_path / "products.csv", tmp_path / "shop", key="photo")
    filterable = re.search(r"--filterable (\S+)", text)[1].split(",")
    with serving(tmp_path / "shop", None, filterable=filterable) as site:
        found = []
        for line in re.findall(r"^\$ (curl .*)", text, re.M):
            command = ["bash", "-c", line.replace("http://127.0.0.1:8765/", site.url)]
            assert site.url in command[-1]
            hits = json.loads(succeed(command, {"CBIR_TOKEN": site.token}, cwd=tmp_path).out)[
                "hits"
            ]
            found.append(sorted(hit["metadata"]["product"] for hit in hits))
    assert found == [["coins", "poster"]] * 2
