import numpy as np
import pandas as pd
import pytest

import cbir_dist
from cbir_dist.analysis.evaluation.scores import score
from cbir_dist.errors import SourceError, UsageError
from tests.support import write_image


def test_scores_worked_out_by_hand():
    correct = np.array([[1, 0, 1, 0], [0, 1, 0, 0]], bool)
    scores = score(correct, np.array([2, 8]), k=2)
    assert scores.precision == 0.5
    assert scores.recall == (1 / 2 + 1 / 8) / 2
    assert scores.f == pytest.approx(2 * 0.5 * 0.3125 / 0.8125)
    assert scores.map == pytest.approx(((1 + 2 / 3) / 2 + (1 / 2) / 4) / 2)


@pytest.fixture(scope="module")
def folder(_cluster, tmp_path_factory):
    """Classes that only partly follow the images' colours."""
    folder = tmp_path_factory.mktemp("labelled")
    for seed in range(30):
        write_image(folder / f"photos/{'ab'[seed % 3 == 0 or seed > 24]}/{seed}.jpg", seed)
    options = {"descriptor": "fusion", "partition_size": 7, "client": _cluster, "progress": False}
    cbir_dist.build(folder / "photos", folder / "index", **options)
    return folder


@pytest.fixture
def index(folder):
    return cbir_dist.open_index(folder / "index")


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize("count_query", [False, True])
def test_it_agrees_with_counting_the_results_of_queries(index, folder, count_query, expand):
    files = sorted(folder.glob("photos/*/*"))
    right = {
        file: sum(
            f"/{file.parent.name}/" in hit.path
            for hit in index.query(file, 12, exclude_self=not count_query, expand=expand)
        )
        for file in files
    }
    others = {file: len(list(file.parent.iterdir())) - (not count_query) for file in files}
    result = index.evaluate(count_query=count_query, expand=expand)
    assert result.precision == pytest.approx(np.mean([*right.values()]) / 12)
    assert result.precision < 1
    assert result.recall == pytest.approx(np.mean([right[f] / others[f] for f in files]))
    in_b = [right[file] / 12 for file in files if file.parent.name == "b"]
    assert result.classes["b"].precision == pytest.approx(np.mean(in_b))
    assert result.precision_curve[11] == pytest.approx(result.precision)
    assert result.recall_curve[-1] == 1


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path,label\n", "{file},{label}\n"),
        ("\ufeffMy labels\n\nClass;File Name\r\n", "{label};{file.name}\r\n\r\n"),
        ("", "{label}\\{file.name}\t{label}\n"),
        ("path,label\n", "photos/{label}/{file.name},{label}\n"),
    ],
)
def test_labels_from_a_table(index, folder, header, row):
    rows = [row.format(file=file, label=file.parent.name) for file in folder.glob("photos/*/*")]
    (folder / "labels.csv").write_text(header + "".join(rows))
    assert index.evaluate(folder / "labels.csv") == index.evaluate("folder")


def test_partial_and_wrong_labels(index):
    result = index.evaluate({"a/1.jpg": "x", "a/4.jpg": "x", "b/0.jpg": "y", "gone.jpg": "x"}, k=29)
    assert (result.queries, result.unlabelled, result.unmatched) == (2, 27, 1)
    assert result.precision == pytest.approx(1 / 29)
    assert index.evaluate(max_queries=10).queries == 10
    with pytest.raises(SourceError, match="no row names an indexed image"):
        index.evaluate({"gone.jpg": "x"})
    with pytest.raises(SourceError, match="two labels"):
        index.evaluate({"a/1.jpg": "x", "1.jpg": "y"})
    with pytest.raises(UsageError, match="No class has two"):
        index.evaluate({"a/1.jpg": "x", "a/2.jpg": "y"})


def test_missing_labels_are_not_a_class(index, folder):
    labels = {"a/1.jpg": 1.0, "a/4.jpg": 1.0, "b/0.jpg": np.nan, "b/3.jpg": np.nan, "b/6.jpg": None}
    frame = pd.DataFrame(labels.items(), columns=["path", "label"])
    frame.to_parquet(folder / "labels.parquet")
    for form in (labels, pd.Series(labels), frame, folder / "labels.parquet"):
        result = index.evaluate(form)
        assert (result.queries, result.unlabelled, result.unmatched) == (2, 28, 0)
    for wrong in (None, frame[["path"]]):
        with pytest.raises(UsageError, match="columns path and label"):
            index.evaluate(wrong)
    with pytest.raises(SourceError, match="0 is not a path"):
        index.evaluate(frame["label"])
