import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spebert_tf import SpebertError
from spebert_tf.apps.summaries.comparing import contrasts
from spebert_tf.apps.summaries.groups import Grouping, name_of
from spebert_tf.data.tables.table import memory_table

FORMS = [
    "%Y-%m-%d",
    "%Y-%m-%dT23:59:07.120+02:00",
    "%Y/%m/%d 08:15",
    "%d/%m/%Y",
    "%m/%d/%Y 3:04:05 PM",
    "%d.%m.%Y",
    "%a %d/%m/%Y",
    "%d%b%Y:10:00:00",
    "%Y年%m月%d日",
    "%d-%b-%Y",
    "%B %d, %Y",
    "%a, %d %b %Y 10:00:00 GMT",
    "%a %b %d 20:19:24 +0000 %Y",
    "%Y%m%d",
]


def grouped(by, *columns, date_order="auto", date_format=None):
    table = memory_table("t", ["x", "y"][: len(columns)], list(zip(*columns, strict=True)))
    grouping = Grouping(table, by, date_order, date_format)
    ids = grouping.of(list(table.rows()))
    return grouping, [name_of(list(grouping.ids)[index]) for index in ids]


@settings(deadline=None, max_examples=40)
@given(st.dates(datetime.date(2001, 1, 1), datetime.date(2040, 1, 1)), st.sampled_from(FORMS))
def test_a_date_falls_in_its_period_however_it_is_written(day, form):
    cells = [day.strftime(form), datetime.date(2025, 12, 29).strftime(form), day]
    names = {"month": f"{day:%Y-%m}", "week": f"{day:%G-W%V}", "day": f"{day}"}
    for period, name in (names | {"quarter": f"{day.year}-Q{(day.month - 1) // 3 + 1}"}).items():
        assert grouped(f"x:{period}", cells)[1][::2] == [name, name]


@pytest.mark.parametrize(
    ("cell", "order", "day"),
    [
        ("Fri 03/01/2025", "dmy", "2025-01-03"),
        ("Fri, 03 01 2025 10:30", "dmy", "2025-01-03"),
        ("03_01_2025", "dmy", "2025-01-03"),
        ("25/01/31", "ymd", "2025-01-31"),
        ("250131", "ymd", "2025-01-31"),
        ("31012025", "auto", "2025-01-31"),
        ("20250304T231500Z", "auto", "2025-03-04"),
        ("04MAR2025:10:00:00", "auto", "2025-03-04"),
        ("04MAR21:10:00:00", "auto", "2021-03-04"),
        ("10/Oct/2025:13:55:36 -0700", "auto", "2025-10-10"),
        ("10:30 MAR 4 2025", "auto", "2025-03-04"),
        ("10:30 OCT 4 2025", "dmy", "2025-10-04"),
        ("3/14/2025 10:00\u202fAM", "auto", "2025-03-14"),
        ("Mar 4, 2025, 11:00\u202fPM", "auto", "2025-03-04"),
        ("Tue, 4 Mar 2025 23:00:00 -0800 (PST)", "auto", "2025-03-04"),
        ("Tue Mar 04 2025 23:00:00 GMT-0800 (Pacific Standard Time)", "auto", "2025-03-04"),
        ("Tue Mar 4 23:00:00 PST 2025", "auto", "2025-03-04"),
        ("2025年1月3日 10時30分", "dmy", "2025-01-03"),
        ("2025. 1. 3.", "auto", "2025-01-03"),
        ("23.1.2025 09.05", "auto", "2025-01-23"),
        ("23. Januar 2025", "auto", "2025-01-23"),
        ("3 février 2025 à 10h30", "auto", "2025-02-03"),
        ("2025-W10-2", "auto", "2025-03-04"),
    ],
)
def test_dates_are_read_as_other_tools_write_them(cell, order, day):
    assert grouped("x:day", [cell], date_order=order)[1] == [day]


def test_a_column_tells_its_order_or_the_command_stops():
    days = [datetime.date(2025, 1, 1) + datetime.timedelta(n) for n in range(40)]
    for form in ("%y/%m/%d", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%y%m%d"):
        assert grouped("x:day", [f"{day:{form}}" for day in days])[1] == list(map(str, days))
    with pytest.raises(SpebertError, match="--date_order=dmy or --date_order=ymd"):
        grouped("x", ["25/01/31"])
    assert grouped("x:month", ["201203", "201301"])[1] == ["2012-03", "2013-01"]
    with pytest.raises(SpebertError, match="needs dates"):
        grouped("x:day", ["201203", "201301"])


def test_a_format_reads_what_nothing_else_does():
    assert grouped("x,y", ["2025#060"], ["a"], date_format="%Y#%j")[1] == ["2025-03 / a"]
    with pytest.raises(SpebertError, match="fits no column"):
        grouped("x", ["2025#060"], date_format="%d%d")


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
    pairs = contrasts(grouping, grouping.in_order([1] * 4))
    assert {(pair.name, pair.against) for pair in pairs if pair.kind in ("value", "step")} == {
        ("web", "app"),
        ("web / 2025-02", "app / 2025-02"),
        ("2025-02", "2025-01"),
        ("2025-03", "2025-02"),
        ("app / 2025-02", "app / 2025-01"),
        ("app / 2025-03", "app / 2025-02"),
    }
