import csv
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cbir_dist.sources.catalogue import catalogue_files, load_catalogue
from cbir_dist.sources.cells import typed_columns

DAYS = [date(2024, 1, 31), date(2024, 2, 3)]
NOON = [datetime(2024, 1, 31, 12, 5), datetime(2024, 2, 3, 0, 30)]


def read(texts, separator=",", **others):
    columns = {
        name: pa.chunked_array([v], pa.string()) for name, v in (others | {"x": texts}).items()
    }
    typed, ambiguous = typed_columns(columns, separator)
    return "ambiguous" if "x" in ambiguous else typed["x"].to_pylist() if "x" in typed else "text"


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1,200.50", "1,200", "#N/A", None], [1200.5, 1200, None, None]),
        (["1.200,50", "1.200", "#DIV/0!"], [1200.5, 1200, None]),
        (["1,234,567", "12,34,567", "3"], [1234567, 1234567, 3]),
        (["1 200", "1\u202f200", "1'200"], [1200] * 3),
        (["0.125", "1.200", ".5"], [0.125, 1.2, 0.5]),
        (["$4.50", "-$1,200", "($3.00)", "$ (2.00)", "7"], [4.5, -1200, -3, -2, 7]),
        (["4,50\u00a0€", "-1.200 €"], [4.5, -1200]),
        (["CHF 5", "6 CHF"], [5, 6]),
        (["12.3%", "-7 %"], [0.123, -0.07]),
        (["1,5E+03", "2E-3"], [1500, 0.002]),
        (["(5)", "6-", "−7"], [-5, -6, -7]),
        (["31/01/2024", "3/2/2024", "n/a"], [*DAYS, None]),
        (["1/31/24", "2/3/24"], DAYS),
        (["31.01.24", "03.02.24"], DAYS),
        (["03.02.2024"], DAYS[1:]),
        (["2024/1/31", "2024-02-03"], DAYS),
        (["31-Jan-24", "3rd February 2024"], DAYS),
        (["Wednesday, January 31, 2024", "Feb. 3, 2024"], DAYS),
        (["1/31/2024 12:05 PM", "2/3/2024 12:30:00 AM"], NOON),
        (["2024:01:31 12:05:00", "2024-02-03 0:30"], NOON),
        (
            ["31 Jan 2024 14:05 +0200", "2024-02-03 00:30:00 UTC"],
            [moment.replace(tzinfo=UTC) for moment in NOON],
        ),
        (["1,200", "3"], "ambiguous"),
        (["1.200 €"], "ambiguous"),
        (["01/02/2024", "03/02/2024"], "ambiguous"),
        (["24/01/15"], "ambiguous"),
        *(
            (texts, "text")
            for texts in (
                *(["31/01/2024", "01/31/2024"], ["31-Jan-45"], ["30/02/2024"], ["1.2.10"]),
                *(["31/01/2024 12:00 EST"], ["31/01/2024 12:00Z", "31/01/2024 12:00"]),
                *(["$4", "€4"], ["15%", "20"], ["1,5", "1.5"], ["1,2,3"], ["4", "many"]),
                *(["007"], ["+44"], ["1e5"], ["1" * 20], ["2024-01-31"], ["NA"], ["a red car"]),
                *(["1" + ",00" * 3 + ",000" * 4 + ",000"], ["999" + ",99" * 3 + ",999" * 4]),
            )
        ),
    ],
)
def test_values_as_spreadsheets_save_them(texts, expected, separator):
    assert read(texts, separator) == expected


def test_other_columns_settle_a_doubt():
    assert read(["1.200"], ",") == [1.2]
    assert read(["1.200"], ";") == "ambiguous"
    assert read(["1.200"], "\t", price=["59,90"]) == [1200]
    assert read(["1.200"], ";", price=["59.90"]) == [1.2]
    assert read(["1.200"], ",", tags=["4,5"]) == "ambiguous"
    assert read(["1,200"], ",", price=["59.90"]) == [1200]
    assert read(["1.200"], ";", price=["59,90"], weight=["0.5"]) == "ambiguous"
    assert read(["03/02/2024"], sold=["31/01/2024"]) == DAYS[1:]
    assert read(["03/02/2024"], sold=["31.01.2024"]) == "ambiguous"


@settings(max_examples=50)
@given(
    st.lists(st.dates(date(1900, 1, 1), date(2100, 1, 1)), min_size=1, max_size=3),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%m-%d-%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]),
)
def test_a_date_is_right_or_in_doubt(days, form):
    assert read([day.strftime(form) for day in days]) in (days, "ambiguous")


@settings(max_examples=50)
@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=3),
    st.integers(0, 4),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_a_number_is_right_or_in_doubt(units, decimals, marks):
    numbers = [unit / 10**decimals for unit in units]
    texts = [f"{n:,.{decimals}f}".translate(str.maketrans(",.", marks)) for n in numbers]
    assert read(texts, ";") in (numbers, "ambiguous")


def test_indexing_names_the_line_and_value_in_doubt(tmp_path, caplog):
    rows = [["Stock list"], [], ["path", "stock"], ["a.jpg", "3"], [], ["b.jpg", "1,200"]]
    with (tmp_path / "list.csv").open("w") as file:
        csv.writer(file).writerows(rows)
    table = load_catalogue(tmp_path / "list.csv")
    assert not caplog.text
    assert catalogue_files(table)[1] == {"stock": "string"}
    assert "list.csv, line 6: stock is '1,200', which can be read in more" in caplog.text
