import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedxai_core.choices.filter_text import parse_filter
from fedxai_core.errors import FedxaiError
from fedxai_core.filters import Comparison
from fedxai_core.offer import Offer, OfferedColumn

WARDS = ("east", "ear, nose and throat", "<5 beds")
COLUMNS = (
    OfferedColumn("age", "number"),
    OfferedColumn("days in care", "number"),
    OfferedColumn(">65", "category", ("0", "1")),
    OfferedColumn("ward", "category", WARDS),
    OfferedColumn("seen", "date"),
)


def parse(text):
    offer = Offer(columns=COLUMNS, slots=1, unit="row")
    return parse_filter([text], [c.name for c in COLUMNS], lambda name: COLUMNS[offer.place(name)])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("AGE>=18", [Comparison("age", ">=", 18)]),
        ("age != -1.5", [Comparison("age", "is not", -1.5)]),
        ("days in care < 3", [Comparison("days in care", "<", 3)]),
        (">65 = 1", [Comparison(">65", "is", levels=("1",))]),
        ("seen ≥ 1970-01-03", [Comparison("seen", ">=", 2, date=True)]),
        ("ward is not east, '<5 beds'", [Comparison("ward", "is not", levels=WARDS[::2])]),
        (
            "ward is ear, nose and throat AND 'age' > 1",
            [Comparison("ward", "is", levels=WARDS[1:2]), Comparison("age", ">", 1)],
        ),
    ],
)
def test_a_filter_as_people_type_it(text, expected):
    assert list(parse(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("adults", "compares nothing"),
        ("height > 2", "'height' is not on offer"),
        ("age > 18 or age < 5", "needs a number"),
        ("age > 18 and height < 2", "needs a number"),
        ("age => 18", "needs a number"),
        ("age is 18,650", "needs a number"),
        ("seen > 01/02/2024", "needs a date such as"),
        ("ward < east", "cannot order levels"),
        ("ward is west", "has no level 'west'"),
    ],
)
def test_a_filter_that_is_unclear_is_refused(text, message):
    with pytest.raises(FedxaiError, match=message):
        parse(text)


@given(st.lists(st.sampled_from(["age", "ward", " and ", " is ", "<", "=", "1", ",", "'", " "])))
def test_any_text_gives_comparisons_or_a_message(parts):
    try:
        assert parse("".join(parts))
    except FedxaiError as error:
        assert str(error)
