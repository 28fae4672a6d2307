import pytest

from fedxai_core.choices.survey import survey
from fedxai_core.errors import FedxaiError
from fedxai_core.offer import Offer, OfferedColumn


def number(**settings):
    return OfferedColumn("x", "number", **settings)


def category(*levels):
    return OfferedColumn("X", "category", levels)


def survey_of(north, south):
    sites = {"north": (north,), "south": (south,)}
    return survey({name: Offer(columns=c, slots=100, unit="row") for name, c in sites.items()})


def test_sites_that_agree():
    found = survey_of(category("dead", "alive"), category("Dead", "Alive"))
    assert found.column("x").levels == ("dead", "alive")
    assert found.lines()[-1] == "The 2 sites agree."
    found = survey_of(number(unit="mg/dL", bounds=(0, 9)), number())
    assert found.column("x").offered == number(unit="mg/dL")


@pytest.mark.parametrize(
    ("north", "south", "why"),
    [
        (number(), OfferedColumn("z", "number"), "not on offer at south"),
        (number(unit="mg/dL"), number(unit="umol/L"), "mg/dL at north; umol/L at south"),
        (category("female", "male"), category("F", "M"), "male at north; F, M at south"),
        (number(), category("no", "yes"), "a number at north; a category at south"),
        (number(), OfferedColumn("x", "date"), "a date at south"),
    ],
)
def test_a_column_that_means_different_things_cannot_be_used(north, south, why):
    found = survey_of(north, south)
    assert not found.usable and why in " ".join(" ".join(found.lines()).split())
    with pytest.raises(FedxaiError, match=why):
        found.column("x")


@pytest.mark.parametrize(
    ("north", "south", "shared", "note"),
    [
        (category("b", "c"), category("a", "b"), category("a", "b", "c"), "north does not list a"),
        (category("0", "1"), number(), category("0", "1"), "a number at south"),
        (number(bounds=(0, 5)), number(bounds=(1, 9)), number(bounds=(0, 9)), "its bounds are"),
    ],
)
def test_lesser_differences_are_shown_and_settled(north, south, shared, note):
    column = survey_of(north, south).column("x")
    assert column.offered == shared and note in column.disagreements[0]


def test_a_target_needs_every_level_at_every_site():
    with pytest.raises(FedxaiError, match="south must list all of no, yes"):
        survey_of(category("no", "yes"), category("no")).check_target("x")
