import pytest

import betahat
from tests.made_up import figures, staff

FULL = staff(n=60)
TABLE = FULL.assign(z=FULL.z.mask(FULL.t % 5 == 0), g=FULL.g.mask(FULL.t % 7 == 0))
Z, G = TABLE.z, TABLE.g


def fit(formula, data=TABLE, **fields):
    return betahat.fit(data, formula, **fields).to_dict()


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("is.na(z)", Z.isna()),
        ("is.na(log(abs(z)))", Z.isna()),
        ("ifelse(is.na(z), 0, scale(z))", ((Z - Z.mean()) / Z.std()).fillna(0)),
        ("ifelse(x > 10, z, w)", Z.where(TABLE.x > 10, TABLE.w)),
        ('ifelse(is.na(g), "unknown", g)', G.fillna("unknown")),
        ('I(g %in% c("a", "b"))', G.isin(["a", "b"])),
        (f"I(is.na(z) | z > {Z.median()})", Z.isna() | (Z.median() < Z)),
    ],
)
def test_a_gap_drops_a_row_only_if_it_leaves_a_term_without_a_value(term, values):
    data = TABLE.assign(ready=values)
    assert figures(fit(f"y ~ x + {term}")) == pytest.approx(figures(fit("y ~ x + ready", data)))
    model = fit(f"y ~ x + {term}", export=True)["model"]
    found = betahat.predict(model=model, new_data=data).predictions
    ready = betahat.predict(data, "y ~ x + ready", new_data=data).predictions
    assert found.estimate == pytest.approx(ready.estimate, nan_ok=True)
    assert [each == "missing" for each in found.status] == values.isna().tolist()


def test_a_plain_use_still_drops_the_row():
    assert fit("y ~ z + is.na(z)")["rows"]["missing_by_column"] == {"z": 12}


def test_groups_keep_the_same_rows():
    groups = betahat.fit_groups(TABLE, "y ~ x + is.na(z)", by="h").to_dict()["groups"]
    assert sum(group["rows"]["used"] for group in groups) == 60


def test_in_is_false_on_a_missing_value():
    assert fit("y ~ x", where='!(g %in% c("a"))')["rows"]["used"] == (G != "a").sum()


def test_row_counts_as_responses_do():
    assert figures(fit("y ~ x", where="!(row() %in% c(0, 40))")) == figures(fit("y ~ x", TABLE.drop([0, 40])))


def test_empty_tables_are_no_fault(analyse, error_of):
    empty = {"x": [], "y": [], "g": []}
    assert error_of("fit", data=empty, formula="y ~ x", where="scale(x) > 1 & C(g) == x")["code"] == "too_few_rows"
    data = {"x": [1, 2, 3, 4, 6], "y": [2, 1, 3, 2, 5]}
    for term in ("I(x^x)", "ns(x, 2)", "cut(x, c(0, 2, 9))", "ifelse(x > 2, x, 0)"):
        assert analyse("predict", data=data, formula=f"y ~ {term}", new_data=empty)["predictions"]["estimate"] == []
