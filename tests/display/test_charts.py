from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cbir_dist
from cbir_dist.display.charts import Axis
from cbir_dist.store import Store, View
from tests.display.support import Parsed


def test_the_page_draws_what_was_measured(awkward, cbir, tmp_path):
    file = tmp_path / "page.html"
    [result] = cbir("evaluate", awkward[1], "-k", 5, "--json", "--html", file).records
    page = Parsed(file.read_text())
    assert f"{result['precision']:.1%} precision at 5" in page.text

    lines = [
        np.array([p.split(",") for p in line["points"].split()], float)
        for line in page.all("polyline")
    ]
    for line, name in zip(lines, ["precision", "precision", "recall"], strict=True):
        assert (294 - line[:, 1]) / 280 == pytest.approx(result[f"{name}_curve"], abs=1e-3)
    assert np.corrcoef(lines[0][:, 0], result["recall_curve"])[0, 1] > 0.9999

    precisions = {name: scores["precision"] for name, scores in result["classes"].items()}
    bars = [bar["width"] for bar in page.all("rect", "precision")]
    assert bars == [f"{value:.1%}" for value in sorted(precisions.values(), reverse=True)]
    assert f"<b>odd {precisions['<b>odd']:.1%}" in page.text

    view = View.open(Store.at(awkward[1], None))
    columns = page.all("rect")[len(bars) :]
    assert [float(c["height"]) for c in columns] == pytest.approx(view.entropies, abs=1e-3)
    selected = [i for i, column in enumerate(columns) if column["class"] == "selected"]
    assert selected == sorted(view.model.columns)
    assert all(f"{name} " in page.text for name in view.descriptor.parts(view.assets))


def test_dropped_columns_are_marked(photos, build, tmp_path):
    build(photos, tmp_path / "index", descriptor="cdh", params={"keep": 100})
    index = cbir_dist.open_index(tmp_path / "index")
    page = Parsed(index.evaluation_html(index.evaluate(k=1000)))
    assert (len(page.all("rect", "selected")), len(page.all("rect", "dropped"))) == (100, 359)


def test_of_many_classes_the_best_and_worst_are_drawn(awkward):
    index = cbir_dist.open_index(awkward[1])
    result = index.evaluate()
    classes = {str(i): replace(result.classes["red"], precision=i / 1000) for i in range(1000)}
    page = Parsed(index.evaluation_html(replace(result, classes=classes)))
    bars = [bar["width"] for bar in page.all("rect", "precision")]
    assert (len(bars), bars[0], bars[-1]) == (300, "99.9%", "0.0%")
    assert "700 classes" in page.text


@given(st.just(0) | st.floats(1e-6, 1e6))
def test_an_axis_covers_its_data_with_a_few_ticks(most):
    axis = Axis.up_to("", most)
    assert most <= axis.top * (1 + 1e-6)
    assert 3 <= len(axis.ticks) <= 7
    assert [float(text) for _, text in axis.ticks] == pytest.approx(
        [at * axis.top for at, _ in axis.ticks]
    )
