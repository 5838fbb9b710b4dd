"""A column with one reading is read that way, and one with two stops the run and says how to choose."""

import shlex
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from losslab.errors import Failure
from losslab.tables.columns import TwoReadings, parse_type, read_column, value_text
from losslab.tables.data import TableData
from losslab.tables.file import END, Cells, TableFile


def read(texts, declared=None):
    cells = Cells(Path("t.csv"), "x", np.arange(len(texts)) + 2, [END.join(texts)])
    return read_column(cells, declared and parse_type(declared))


def shown(texts, declared=None):
    column, values = read(texts, declared)
    return (
        list(values)
        if column["kind"] == "category"
        else [value_text(column, each) for each in values]
    )


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("500.000|1.200.000|20", "500000|1200000|20"),
        ("1.234|0.5|", "1.234|0.5|missing"),
        ("1.234,5|2.000|n/a", "1234.5|2000|missing"),
        ("1,234.5|12,34,567|#DIV/0!", "1234.5|1234567|missing"),
        ("1 234,5|\N{MINUS SIGN}2|1e3", "1234.5|-2|1000"),
        ("$1,200.50|($3)|-$4|0", "1200.5|-3|-4|0"),
        ("5%|12.5 %", "0.05|0.125"),
        ("70 kg|80.5 kg", "70|80.5"),
        ("True|FALSE|1", "1|0|1"),
        ("13/01/2024|02/03/2024", "2024-01-13|2024-03-02"),
        ("1/13/2024 1:05 PM|2/3/2024 12:00 AM", "2024-01-13 13:05|2024-02-03"),
        ("2024-01-31T10:00:00+02:00|2024/02/01", "2024-01-31 08:00|2024-02-01"),
        (
            "31 Jan 2024|March 2nd, 2024|Feb-21|2020-05",
            "2024-01-31|2024-03-02|2021-02-01|2020-05-01",
        ),
        ("9:30|23:59:30|12:15 am", "09:30|23:59:30|00:15"),
        ("AA|Aa|aa|none|NA|", "AA|Aa|aa|none|NA|"),
        ("1|2|3|more", "1|2|3|more"),
        ("100000000000000001|100000000000000002", "100000000000000001|100000000000000002"),
    ],
)
def test_one_reading_is_taken(typed, meant):
    assert shown(typed.split("|")) == meant.split("|")


@pytest.mark.parametrize(
    ("typed", "readings"),
    [
        ("500.000|20", {"500", "500000"}),
        ("2,900|20", {"2.9", "2900"}),
        ("01/02/2024|03/04/2024", {"2024-02-01", "2024-01-02"}),
        ("12/31/57|01/13/60", {"1957-12-31", "2057-12-31"}),
        ("007|120", {"007", "7"}),
    ],
)
def test_two_readings_are_both_offered(typed, readings):
    with pytest.raises(TwoReadings) as caught:
        read(typed.split("|"))
    assert {shown(typed.split("|"), option)[0] for option in caught.value.options} == readings


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1),
    st.integers(0, 4),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_a_number_is_read_rightly_or_asked_about(wholes, decimals, marks):
    numbers = [each / 10**decimals for each in wholes]
    texts = [f"{each:,.{decimals}f}".translate(str.maketrans(",.", marks)) for each in numbers]
    try:
        assert read(texts).values.tolist() == numbers
    except TwoReadings as question:
        assert numbers in [read(texts, option).values.tolist() for option in question.options]


@given(
    st.lists(st.integers(-9000, 20000), min_size=1),
    st.sampled_from(["%d.%m.%Y", "%m/%d/%Y", "%m/%d/%y", "%y-%m-%d", "%d-%b-%y", "%A, %B %d, %Y"]),
)
def test_a_date_is_read_rightly_or_asked_about(days, form):
    texts = [(date(1970, 1, 1) + timedelta(each)).strftime(form) for each in days]
    try:
        assert read(texts).values.tolist() == days
    except TwoReadings as question:
        assert days in [read(texts, option).values.tolist() for option in question.options]


@pytest.mark.parametrize("name", ["y", "Größe (cm)"])
@pytest.mark.parametrize(
    "cells",
    [["1.500", "250", "3.000"], ["CM", "Cm", "G"], ["NA", "EU", "AS"], ["010", "020", "100"]],
)
def test_each_printed_override_settles_its_question(train, name, cells):
    Path("t.csv").write_text(f"x;{name}\n" + "".join(f"{n}.5;{cells[n % 3]}\n" for n in range(60)))
    line = f"""experiment=table data.file=t.csv 'data.target="{name}"' debug=one_batch ~callbacks.chart"""
    offers = train(line, status=2).output.err.splitlines()[1:]
    runs = [
        train(f"{line} {shlex.join(shlex.split(each, comments=True))}", folder=f"run{n}")
        for n, each in enumerate(offers)
    ]
    assert len({run.data_report.read_text() for run in runs}) == len(offers) == 2


def test_a_stray_quote_loses_no_row_and_a_long_cell_is_no_stray_quote():
    notes = {20: '"Tall', 50: 'pipe 5"'}
    Path("t.csv").write_text(
        "x,note,y\n" + "".join(f"{n}.5,{notes.get(n, 'ok')},{n % 2}\n" for n in range(60))
    )
    with pytest.raises(Failure, match=r"(?s)line 22.*data\.quotes=false"):
        _ = TableData("t.csv", "y").table
    assert len(TableData("t.csv", "y", quotes=False).table.y) == 60
    Path("t.csv").write_text('x,note,y\n1,"two\nlines",a\n2,ok,b\n')
    assert TableData("t.csv", "y").table.lines.tolist() == [2, 4]


def test_a_row_that_holds_the_targets_name_is_no_header():
    Path("t.csv").write_text("fraud\n\n,a,fraud\n0,1.5,ok\n1,2.5,fraud\n2,3.5,ok\n")
    assert TableData("t.csv", "fraud").table.lines.tolist() == [4, 5, 6]


@given(
    st.text("aeé€üßñøZ5 ", min_size=1, max_size=8),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_is_never_mistaken(tmp_path_factory, word, encoding):
    path = tmp_path_factory.mktemp("text") / "t.csv"
    path.write_text(f"name,y\n{word},1\n", encoding=encoding)
    file = TableFile(path)
    file.find_header(["y"])
    assert file.read()[0].texts() == [word.strip()]


def test_a_letter_after_a_few_numbers_is_no_unit_and_mixed_units_are_refused():
    assert read(["1A", "2A", "3A"] * 5).column["kind"] == "category"
    with pytest.raises(Failure, match="another unit"):
        read([f"{n} {'kg' if n % 2 else 'g'}" for n in range(100, 140)])


def test_a_level_called_total_is_no_row_of_totals():
    Path("t.csv").write_text("brand,y\n" + "Shell,0.5\nTotal,1.5\n" * 20)
    assert len(TableData("t.csv", "y").table.lines) == 40
