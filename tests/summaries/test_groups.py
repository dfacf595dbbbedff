import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spebert_tf import SpebertError
from spebert_tf.apps.summaries.comparing import comparisons
from spebert_tf.apps.summaries.groups import Grouping, name_of
from spebert_tf.data.tables.table import memory_table

FORMS = [
    "%Y-%m-%d",
    "%Y-%m-%dT23:59:07.120+02:00",
    "%Y/%m/%d 08:15",
    "%d/%m/%Y",
    "%m/%d/%Y 3:04:05 PM",
    "%d.%m.%y",
    "%d-%b-%Y",
    "%B %d, %Y",
    "%a, %d %b %Y 10:00:00 GMT",
    "%a %b %d 20:19:24 +0000 %Y",
    "%Y%m%d",
]


def grouped(by, *columns, date_order="auto"):
    table = memory_table("t", ["x", "y"][: len(columns)], list(zip(*columns, strict=True)))
    grouping = Grouping(table, by, date_order)
    ids = grouping.of(list(table.rows()))
    return grouping, [name_of(list(grouping.ids)[index]) for index in ids]


@given(st.dates(datetime.date(2001, 1, 1), datetime.date(2040, 1, 1)), st.sampled_from(FORMS))
def test_a_date_falls_in_its_period_however_it_is_written(day, form):
    cells = [day.strftime(form), datetime.date(2025, 12, 29).strftime(form), day]
    names = {"month": f"{day:%Y-%m}", "week": f"{day:%G-W%V}", "day": f"{day}"}
    for period, name in (names | {"quarter": f"{day.year}-Q{(day.month - 1) // 3 + 1}"}).items():
        assert grouped(f"x:{period}", cells)[1][::2] == [name, name]


def test_dates_go_by_month_unless_a_period_is_given():
    assert grouped("X", ["2025-01-31", "2025-02-01"])[1] == ["2025-01", "2025-02"]
    assert grouped("x: Quarter", ["2025-03", "April 2025"])[1] == ["2025-Q1", "2025-Q2"]


def test_a_spreadsheets_day_numbers_and_unix_times_are_dates_if_a_period_is_given():
    cells = [45747, "45747.99", 1743465599, "1743465599000"]
    assert grouped("x:day", cells)[1] == ["2025-03-31"] * 4
    assert grouped("x", cells[:1])[1] == ["45747"]


def test_dates_that_may_be_read_both_ways_are_not_guessed():
    cells = ["03/04/2025", "05/04/2025"]
    with pytest.raises(SpebertError, match="--date_order=dmy"):
        grouped("x", cells)
    assert grouped("x", cells, date_order="mdy")[1] == ["2025-03", "2025-05"]
    assert set(grouped("x", cells * 3000 + ["30/04/2025"])[1]) == {"2025-04"}


def test_cells_that_are_no_whole_date_get_a_group_and_a_note():
    grouping, names = grouped("x:month", ["14/03/2025"] * 5 + ["", "soon", "7", "03/14/2025"])
    assert names[4:] == ["2025-03"] + ["(no date)"] * 4
    assert "3 cells of 'x' hold no date, such as 'soon'" in grouping.notes()[0]


def test_spellings_of_one_value_are_one_group():
    names = grouped("x", ["Email", " email ", "EMAIL.", "", None, 3, "3.0"])[1]
    assert names == ["Email"] * 3 + ["(blank)"] * 2 + ["3"] * 2


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("z", "--by=z is not a column"),
        ("x:decade", "one of day, week, month"),
        ("x:month", "needs dates, such as 2025-03-31, but the column holds 'id 0'"),
        ("x,X", "names a column twice"),
        ("x", "more than 1,000 groups: by t, item 3000, 'x' has 3,000 values"),
    ],
)
def test_a_grouping_that_cannot_work_is_refused(by, message):
    with pytest.raises(SpebertError, match=message):
        grouped(by, [f"id {n}" for n in range(3000)])


def test_groups_are_compared_only_where_one_column_differs():
    months = ["2025-02-01", "2025-01-01", "2025-03-01"]
    grouping, _ = grouped("x,y", ["app"] * 3 + ["web"], [*months, months[0]])
    names = list(map(name_of, grouping.ids))
    pairs = comparisons(grouping, grouping.in_order([1] * 4))
    assert {(names[pair.group], pair.against) for pair in pairs} == {
        ("web / 2025-02", "app / 2025-02"),
        ("app / 2025-02", "app / 2025-01"),
        ("app / 2025-03", "app / 2025-02"),
        ("app / 2025-03", "all earlier months"),
    }
