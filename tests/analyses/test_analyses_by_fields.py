"""Every analysis against every model field: it is honoured, or refused by name, and never ignored."""

import numpy as np
import pytest

from betahat.analyses import registry
from betahat.errors import BetahatError
from tests.made_up import columns, figures, staff

TABLE = staff(n=80).assign(y=lambda table: table.y + np.sin(table.t / 3))
BASE = {"formula": "y ~ x + z + g"}

SANDWICHES = {
    "HC1": {"covariance": "HC1"},
    "HAC": {"covariance": "HAC", "lags": 2, "time": "t"},
    "CR1": {"covariance": "CR1", "cluster": "site"},
    "CR2": {"covariance": "CR2", "cluster": "site"},
    "CR3": {"covariance": "CR3", "cluster": "site"},
    "two-way": {"covariance": "CR1", "cluster": ["site", "count"]},
}
FIELDS = {
    "where": {"where": "t >= 10"},
    "precision": {"weights": "w"},
    "frequency": {"weights": "count", "weight_kind": "frequency"},
    "sampling": {"weights": "w", "weight_kind": "sampling"},
    "variance": {"variance": "log(x)"},
    "ar1": {"errors": "ar1", "time": "t"},
    **SANDWICHES,
}
DEPENDENCE = {"ar1", "variance", *SANDWICHES}
LIKELIHOOD = {"sampling", *DEPENDENCE}

# Each analysis's own fields, the model fields that it refuses, and those that cannot change its figures.
ANALYSES = {
    "fit": ({}, (), ()),
    "extra-ss": ({"test": ["z"]}, (), ()),
    "hypothesis": ({"constraints": ["x + z = 0"]}, (), ()),
    "anova": ({}, (), ()),
    "partial-r2": ({}, (), SANDWICHES),
    "standardized": ({}, (), ()),
    "collinearity": ({}, (), SANDWICHES),
    "diagnostics": ({"observations": "none"}, (), ()),
    "predict": ({"new_data": columns(TABLE[:2])}, (), ()),
    "evaluate": ({"folds": 4}, ("two-way",), ("HC1",)),
    "compare": ({"formula": None, "formulas": ["y ~ x", "y ~ x + z + g"]}, (), ()),
    "select": ({}, LIKELIHOOD, ()),
    "summarize": ({}, LIKELIHOOD, ()),
    "importance": ({}, DEPENDENCE, ()),
    "means": ({"variable": "g"}, (), ()),
    "slopes": ({"variable": "x"}, (), ()),
    "calibrate": ({"variable": "x", "observed": [27], "at": {"z": [5], "g": ["a"], "w": [1]}}, ("ar1", "sampling"), ()),
    "fit-groups": ({"by": ["h"]}, (), ()),
    "ridge": ({}, DEPENDENCE, ()),
    "lasso": ({}, DEPENDENCE, ()),
    "robust-fit": ({}, LIKELIHOOD, ()),
    "box-cox": ({}, LIKELIHOOD, ()),
    "nonlinear": ({"formula": "y ~ a * x^b + k * z", "start": {"a": 10, "b": 0.5, "k": 0}}, ("ar1", "variance"), ()),
    "report": ({}, (), ()),
    "rows": ({}, (), FIELDS.keys() - {"where"}),
    "plots/residuals": ({}, (), SANDWICHES),
    "plots/qq": ({}, (), SANDWICHES),
    "plots/scale-location": ({}, (), SANDWICHES),
    "plots/leverage": ({}, (), SANDWICHES),
    "plots/cooks": ({}, (), SANDWICHES),
    "plots/dffits": ({}, (), SANDWICHES),
    "plots/fit": ({"term": "x"}, (), ()),
    "plots/observed-fitted": ({}, (), SANDWICHES),
    "plots/added-variable": ({"term": "x"}, (), ()),
    "plots/coefficients": ({}, (), ()),
    "plots/correlation": ({}, (), SANDWICHES),
    "plots/ridge-trace": ({}, DEPENDENCE, ()),
    "plots/lasso-path": ({}, DEPENDENCE, ()),
    "plots/box-cox": ({}, LIKELIHOOD, ()),
    "plots/importance": ({}, DEPENDENCE, ()),
    "plots/slopes": ({"variable": "x"}, (), ()),
    "plots/means": ({"variable": "g"}, (), ()),
}


@pytest.fixture
def ask(analyse):
    def ask(path, table=TABLE, **fields):
        try:
            return analyse(path, **{"data": columns(table), **BASE, **ANALYSES[path][0], **fields})
        except BetahatError as error:
            return {"code": error.code, "detail": str(error)}

    return ask


def content(answer):
    assert "code" not in answer, answer
    return {
        key: value
        for key, value in answer.items()
        if key not in ("dataset_id", "rows", "notices", "conventions", "usermeta")
    }


def test_the_table_has_every_analysis():
    assert set(registry.ANALYSES) == set(ANALYSES)


@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.parametrize("path", ANALYSES)
def test_a_field_is_honoured_or_refused_by_name(ask, path, name):
    _, refused, immaterial = ANALYSES[path]
    answer = ask(path, **FIELDS[name])
    if name in refused:
        assert answer["code"] == "invalid_request"
        assert any(f"`{field}`" in answer["detail"] for field in FIELDS[name])
    elif name in immaterial:
        assert sorted(figures(content(answer)).values()) == pytest.approx(sorted(figures(content(ask(path))).values()))
    else:
        assert content(answer) != content(ask(path))


@pytest.mark.parametrize("path", [path for path in ANALYSES if not path.startswith(("plots/", "rows", "summarize"))])
def test_filters_and_counts_equal_the_rows_that_they_stand_for(ask, path):
    def numbers(answer):
        # Row numbers and the steps of an iteration depend on how the rows were sent.
        return figures(
            content(answer),
            skip=("rows", "row", "downweighted", "downweighted_count", "flagged", "iterations", "relative_offset"),
        )

    assert numbers(ask(path, **FIELDS["where"])) == pytest.approx(numbers(ask(path, TABLE[TABLE.t >= 10])), rel=1e-9)
    counted, repeated = (
        numbers(ask(path, **FIELDS["frequency"])),
        numbers(ask(path, TABLE.loc[TABLE.index.repeat(TABLE["count"])])),
    )
    # Copies have no order, so the serial tests have no figures.
    assert counted == pytest.approx(
        {key: repeated[key] for key in counted} if path == "diagnostics" else repeated, rel=1e-6
    )


@pytest.mark.parametrize("path", ANALYSES)
def test_the_answer_is_the_same_with_the_cache_off_cold_or_warm(client_with, path):
    request = {**BASE, **ANALYSES[path][0], "weights": "w"}
    cached, data = client_with(access_log=False), {"data": columns(TABLE.assign(y=TABLE.y + 20 * (TABLE.t == 5)))}
    off = client_with(access_log=False, cache_mb=0).post(f"/v1/{path}?format=json", json=request | data).json()
    cold = cached.post(f"/v1/{path}?format=json", json=request | data).json()
    dataset_id = cached.post("/v1/fit", json=BASE | data | {"weights": "w", "export": True}).json()["dataset_id"]
    warm = cached.post(f"/v1/{path}?format=json", json=request | {"dataset_id": dataset_id}).json()
    assert off | {"dataset_id": None} == cold | {"dataset_id": None} == warm | {"dataset_id": None}
    assert content(off)
    assert off.get("findings", True)
