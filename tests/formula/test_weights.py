import pytest

import betahat
from betahat.errors import BetahatError
from tests.made_up import figures, notices, staff

TABLE = staff(n=60).assign(w=lambda table: table.w.mask(table.t == 3))


@pytest.mark.parametrize(
    ("weights", "values"),
    [
        ("1/w^2", TABLE.w**-2),
        ('ifelse(g == "a", 0, 1/x)', (TABLE.g != "a") / TABLE.x),
        ("1/`count`", 1 / TABLE["count"]),
    ],
)
def test_an_expression_weighs_as_its_column_would(weights, values):
    data = TABLE.assign(ready=values)
    written, ready = (betahat.fit(data, "y ~ x", weights=each, export=True).to_dict() for each in (weights, "ready"))
    found, expected = (betahat.predict(model=each.pop("model"), new_data=data).predictions for each in (written, ready))
    assert figures(written) == pytest.approx(figures(ready))
    assert found.pi_low == pytest.approx(expected.pi_low, nan_ok=True)
    written, ready = (betahat.fit_groups(data, "y ~ x", weights=each, by="h").to_dict() for each in (weights, "ready"))
    assert figures(written["groups"]) == pytest.approx(figures(ready["groups"]))


def test_a_column_comes_before_an_expression_of_the_same_text():
    data = TABLE.assign(**{"1/x": TABLE.x})
    found = betahat.predict(data, "y ~ x", weights="1/x", new_data={"x": [10]}).to_dict()
    assert "weights_missing" in notices(found)


@pytest.mark.parametrize(
    ("weights", "mention"),
    [
        ("1/(t - 5)^2", "finite"),
        ("x - 10", "negative"),
        ("scale(x)^2", "alone"),
        ("my weight", "no column"),
        ("1/(x", "paren"),
    ],
)
def test_mistakes_are_named(weights, mention):
    with pytest.raises(BetahatError, match=mention):
        betahat.fit(TABLE, "y ~ x", weights=weights)
