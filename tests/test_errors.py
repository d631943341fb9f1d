import pytest

from betahat.errors import suggest

KNOWN = ["price", "area", "height", "log", "abs", "sin", "x1", "sales_2023", "dose_a", "Ad Spend", "1.5", "means"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("prize", "price"),
        ("pricce", "price"),
        ("prce", "price"),
        ("aera", "area"),
        ("AREA", "area"),
        ("ad_spend", "Ad Spend"),
        ("mean", "means"),
        ("slaes_2023", "sales_2023"),
    ],
)
def test_a_plain_slip_is_mended(typed, meant):
    assert suggest(typed, KNOWN) == f"Did you mean '{meant}'?"


@pytest.mark.parametrize("typed", ["lag", "bs", "logit", "sinh", "weight", "x2", "sales_2024", "dose_b", "15", ""])
def test_another_name_is_not_taken_for_a_slip(typed):
    assert suggest(typed, KNOWN).startswith("It has 'price', 'area'")


def test_a_slip_of_two_names_suggests_neither():
    assert suggest("prize", ["price", "pride"]) == "It has 'price', 'pride'."


def test_a_level_in_the_wrong_case_is_found_among_very_many():
    levels = [f"Customer-{index:06}" for index in range(300_000)]
    assert suggest("customer-123456", levels) == "Did you mean 'Customer-123456'?"
    assert suggest("customer-923456", levels).endswith("and 299,992 more.")
