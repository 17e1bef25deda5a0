"""Type inference for covariates, and reporting of missing and invalid values."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thermocnn.cohort.checks.covariates import normalize_covariates
from thermocnn.cohort.covariates import Column, parse_covariate
from thermocnn.cohort.entries import Entry, Listing
from thermocnn.errors import UserError

from ..helpers import build_test_cohort, write_class_directories

DATES = [datetime.datetime(2020, 1, 5, 9, 30) + datetime.timedelta(days=5 * n, hours=n) for n in range(8)]
AGES = [str(40 + n) for n in range(8)]


def build_with_covariates(directory, *overrides, **columns):
    pd.DataFrame({"patient": [f"p{n}" for n in range(8)], **columns}).to_excel(directory / "c.xlsx", index=False)
    data = [f"data.root={write_class_directories(directory / 'data')}", f"data.covariates={directory / 'c.xlsx'}"]
    return build_test_cohort("data=folder", *data, "data.size=32", *overrides)


def get_covariate_values(cohort, name):
    return [
        sample.entry.covariates.get(name, "") for sample in sorted(cohort.samples, key=lambda sample: sample.patient)
    ]


def get_issue_text(cohort, kind):
    return " ".join(issue.message for issue in cohort.findings if issue.kind == kind)


@given(
    st.lists(st.datetimes(datetime.datetime(1930, 1, 1), datetime.datetime(2040, 1, 1)), max_size=6),
    st.sampled_from(
        [
            *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y"),
            *("%Y%m%d", "%Y%m%d_%H%M%S", "%Y:%m:%d %H:%M:%S", "%d %b %Y", "%B %d, %Y"),
        ]
    ),
)
def test_dates_are_parsed_in_common_formats(timestamps, date_format):
    timestamps = [*timestamps, DATES[4]]  # day 25 disambiguates the order of day and month
    column = Column.parse([*(timestamp.strftime(date_format) for timestamp in timestamps), "unknown", ""])
    assert column.kind == "date"
    np.testing.assert_equal(column.values, [*(timestamp.toordinal() for timestamp in timestamps), np.nan, np.nan])


@pytest.mark.parametrize("invalid_value", ["unknown", "#DIV/0!", "#VALUE!", "n.d.", "refused", "inf", "4_5"])
def test_invalid_value_in_numeric_column_is_missing(invalid_value):
    column = Column.parse([*AGES, "51,5", "52 years", invalid_value])
    assert column.kind == "number"
    np.testing.assert_equal(column.values, [*range(40, 48), 51.5, 52, np.nan])


@pytest.mark.parametrize("values", [["1", "2", "3", "3b"], ["F", "M", "unknown"], ["1.2.10", "1.3.11"], ["1m", "2cm"]])
def test_categories_keep_every_level(values):
    assert Column.parse(values).levels == tuple(values)


def test_unicode_forms_and_spaces_give_one_category():
    assert Column.parse(["São Paulo", "Sa\u0303o\xa0Paulo"]).levels == ("São Paulo",)


def create_normalized_entries(columns):
    rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    normalize_covariates(listing := Listing([Entry("a", "a", "a", covariates=row) for row in rows]), None)
    return listing.entries


@pytest.mark.parametrize(
    ("values", "ages", "expected"),
    [
        (["850", "1,200"], ["40.5", "41"], [850, 1200]),
        (["850", "1.200"], ["40,5", "41"], [850, 1200]),
        (["1,650", "1,720"], ["40,5", "41"], [1.65, 1.72]),
        (["1.650", "1.720"], ["40", "41"], [1.65, 1.72]),
        (["4.625E+01", "4,050E+01"], ["40", "41"], [46.25, 40.5]),
        (["\uff14\uff11\uff0e\uff15", "42"], ["40", "41"], [41.5, 42]),
        (["1,5", "1,200"], ["40.5", "41"], [1.5, 1.2]),
        (["1,200", "1,200,000"], ["40", "41"], [1200, 1200000]),
        (["1.200,5", "-2.400"], ["40", "41"], [1200.5, -2400]),
        (["1\u202f200,5", "1'450"], ["40", "41"], [1200.5, 1450]),
    ],
)
def test_separators_are_resolved_from_column_then_table(values, ages, expected):
    entries = create_normalized_entries({"volume": values, "age": ages})
    assert parse_covariate(entries, "volume", "clinical").values.tolist() == expected


@pytest.mark.parametrize("value", ["1,200", "1.200"])
def test_ambiguous_separator_raises(value):
    with pytest.raises(UserError, match=f"volume.*{value}"):
        create_normalized_entries({"volume": ["850", value]})


def test_day_counts_are_dates_only_in_date_column():
    entries = create_normalized_entries({"examdate": ["44200", "44234.5"], "income": ["44200", "44234"]})
    assert entries[0].covariates == {"examdate": "2021-01-04", "income": "44200"}
    assert entries[1].covariates["examdate"] == "2021-02-07"


def test_name_without_unit_selects_unique_column():
    entries = create_normalized_entries({"age(years)": ["40"], "size(cm)": ["2"], "size(in)": ["1"]})
    assert parse_covariate(entries, "Age", "clinical").values.tolist() == [40]
    with pytest.raises(UserError, match="clinical=size"):
        parse_covariate(entries, "size", "clinical")


def test_covariates_are_normalized_and_invalid_values_reported(tmp_path):
    mixed_dates = [
        day if n % 2 else day.strftime("%d/%m/%Y %H:%M") for n, day in enumerate(DATES)
    ]  # date cells, and text
    cohort = build_with_covariates(tmp_path, exam_date=mixed_dates, age=["unknown", *AGES[1:]], site=["A"] * 8)
    assert get_covariate_values(cohort, "examdate") == [day.date().isoformat() for day in DATES]
    assert get_covariate_values(cohort, "age") == ["", *AGES[1:]]
    assert "age is read as numbers, so these count as missing: 'unknown' (p0)" in get_issue_text(cohort, "covariates")
    assert "site is A for everyone" in get_issue_text(cohort, "covariates")


def test_ambiguous_dates_require_date_format(tmp_path):
    ambiguous_dates = [f"0{n + 1}/02/2020" for n in range(8)]
    with pytest.raises(UserError, match="seen.*01/02/2020.*2020-02-01.*2020-01-02.*data.date_format"):
        build_with_covariates(tmp_path, seen=ambiguous_dates)
    assert (
        get_covariate_values(
            build_with_covariates(tmp_path, "data.date_format=%m/%d/%Y", seen=ambiguous_dates), "seen"
        )[2]
        == "2020-03-02"
    )
    with pytest.raises(UserError, match="13/01/2020.*01/13/2020.*data.date_format"):
        build_with_covariates(tmp_path, seen=["13/01/2020", "01/13/2020"] * 4)


def test_missing_values_are_counted_by_class(tmp_path):
    cohort = build_with_covariates(tmp_path, bmi=[20, None, 22, None, 24, None, 26, 27])
    assert "bmi is missing for 3 patients: 0 of 4 healthy, 3 of 4 sick" in get_issue_text(cohort, "missing")


def test_split_column_issue_names_the_cv_settings(tmp_path):
    assert "cv=fixed cv.column=subset" in get_issue_text(
        build_with_covariates(tmp_path, subset=["Train"] * 6 + ["test"] * 2), "split"
    )
