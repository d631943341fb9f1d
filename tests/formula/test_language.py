import random

import numpy as np
import pytest

from betahat.errors import BetahatError
from betahat.formula.grammar import parse
from betahat.formula.syntax import show
from betahat.formula.terms import expand
from tests.made_up import columns, field, figures, notices, staff

TABLE = staff(n=60).assign(
    flag=lambda table: table.site > 5, day=lambda table: [str(np.datetime64("2023-06-01") + 9 * k) for k in table.t]
)
DATA = columns(TABLE)


@pytest.mark.parametrize(
    ("written", "understood"),
    [
        ("y~.", "y ~ a + b + c"),
        ("log(y/a) ~ . - 1", "log(y/a) ~ 0 + b + c"),
        ("y ~ a*b*c", "y ~ a + b + c + a:b + a:c + b:c + a:b:c"),
        ("y ~ (a + b + c)^2 - b:a", "y ~ a + b + c + a:c + b:c"),
        ("y ~ .^1e9", "y ~ a + b + c + a:b + a:c + b:c + a:b:c"),
        ("y ~ b:a + c + a + a", "y ~ c + a + b:a"),
        ("y ~ (a + b):c", "y ~ a:c + b:c"),
        ("y ~ -1 + a + 1", "y ~ a"),
        ("y ~ a - a", "y ~ 1"),
        ("y ~ offset(c) + I( a**2 )+poly(b,2,raw=TRUE)", "y ~ I(a^2) + poly(b, 2, raw = TRUE) + offset(c)"),
    ],
)
def test_formulas_expand_as_in_r(written, understood):
    assert expand(written, ["y", "a", "b", "c"]).text == understood


@pytest.mark.parametrize(
    "name", ["net (€)", "a`b\\", "größe", "मूल्य", "Sepal.Length", ".", "", "2020", "TRUE", "x\ny", "x:z"]
)
def test_any_column_name_can_be_written_back(post, name):
    data = {"y": DATA["y"], "x": DATA["x"], "z": DATA["z"], name: DATA["w"]}
    by_name = post("fit", data=data, response="y", predictors=[name])
    assert by_name["coefficients"][1]["name"] == name
    assert post("fit", data=data, formula=by_name["formula"]) == by_name
    assert len({each["name"] for each in post("fit", data=data, formula="y ~ . + x:z")["coefficients"]}) == 5


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ g * h", "(Intercept) g[b] g[c] h[q] g[b]:h[q] g[c]:h[q]"),
        ("y ~ 0 + g + h", "g[a] g[b] g[c] h[q]"),
        ("y ~ h + h:x", "(Intercept) h[q] h[p]:x h[q]:x"),
        ("y ~ x + h:x", "(Intercept) x x:h[q]"),
        ("y ~ h + h:g", "(Intercept) h[q] h[p]:g[b] h[q]:g[b] h[p]:g[c] h[q]:g[c]"),
        ("y ~ flag + I(x>10)", "(Intercept) flag[true] I(x>10)[true]"),
        (
            "y ~ factor(count) + quarter(day)",
            "(Intercept) factor(count)[2] factor(count)[3] quarter(day)[Q2] quarter(day)[Q3] quarter(day)[Q4]",
        ),
    ],
)
def test_factors_are_coded_by_their_margins(analyse, formula, names):
    found = [each["name"].replace(" ", "") for each in analyse("fit", data=DATA, formula=formula)["coefficients"]]
    assert found == names.split()


DAYS = TABLE.day.astype("datetime64[s]")


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("I(-x^2)", -(TABLE.x**2)),
        ("I(2^-x^0.5 / z / 3 - w - 1)", 2 ** -(TABLE.x**0.5) / TABLE.z / 3 - TABLE.w - 1),
        ("log2(abs(z))", np.log2(TABLE.z.abs())),
        ("log1p(sqrt(exp(w)))", np.log1p(np.exp(TABLE.w / 2))),
        ("scale(log10(x))", (np.log(TABLE.x) - np.log(TABLE.x).mean()) / np.log(TABLE.x).std()),
        ("I(center(x)^2)", (TABLE.x - TABLE.x.mean()) ** 2),
        ('I(x * (g == "b") + flag)', TABLE.x * (TABLE.g == "b") + TABLE.flag),
        ("day", DAYS.astype("int64") / 86_400),
        ("year(day)", DAYS.dt.year),
        (
            'I(1 * (month(day) == "Mar" | weekday(day) == "Sun"))',
            1 * ((DAYS.dt.month == 3) | (DAYS.dt.day_of_week == 6)),
        ),
    ],
)
def test_expressions_equal_columns_computed_beforehand(analyse, expression, values):
    data = DATA | {"ready": values.tolist()}
    written, ready = (analyse("fit", data=data, formula=f"y ~ {each}") for each in (expression, "ready"))
    assert figures(written) == pytest.approx(figures(ready), rel=1e-9)


def test_poly_is_orthonormal_with_positive_leading_terms(analyse):
    q, r = np.linalg.qr(np.vander(TABLE.x - 10, 5, increasing=True))
    found = field(analyse("fit", data=DATA, formula="y ~ poly(x, 4)")["coefficients"], "estimate")
    assert found[1:] == pytest.approx(((q * np.sign(r.diagonal())).T @ TABLE.y)[1:])


def test_levels_order_a_column_and_unused_ones_are_dropped(analyse, error_of):
    answer = analyse("fit", data=DATA, formula="y ~ count", levels={"count": [7, 3, "1", 2.0]})
    assert [each["name"] for each in answer["coefficients"]] == ["(Intercept)", "count[1]", "count[2]"]
    assert answer["conventions"]["reference_levels"] == {"count": "3"}
    assert "'c'" in error_of("fit", data=DATA, formula="y ~ g", levels={"g": ["b", "a"]})["detail"]


def test_an_identifier_is_refused_unless_it_is_asked_for(analyse, error_of):
    data = DATA | {"name": [f"n{min(row, 54)}" for row in range(60)]}
    assert "identifier" in error_of("fit", data=data, formula="y ~ x + name")["detail"]
    assert analyse("fit", data=data, formula="y ~ C(name)")["fit"]["rank"] == 55


def test_only_the_columns_in_use_drop_rows(analyse):
    data = {"y": DATA["y"], "x": [None, *DATA["x"][1:]], "z": [None, None, *DATA["z"][2:]]}
    assert analyse("fit", data=data, formula="y ~ .")["rows"]["missing_by_column"] == {"x": 1, "z": 2}
    assert analyse("fit", data=data, formula="y ~ . - z")["rows"]["used"] == 59


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("g == \"a\" & x < 11 | h != 'p'", (TABLE.g == "a") & (TABLE.x < 11) | (TABLE.h != "p")),
        ('!(g %in% c("a", "b")) || flag', (TABLE.g == "c") | TABLE.flag),
        ("flag == FALSE & site %in% c(1, 2, 3)", ~TABLE.flag & TABLE.site.isin([1, 2, 3])),
        ('day >= "2024-01-01"', TABLE.day >= "2024-01-01"),
        ("log(x - 9) > 0", TABLE.x > 10),
        ("!(gappy > 10)", (TABLE.x <= 10) & (TABLE.index >= 9)),
        ("is.na(gappy) | gappy > 10", (TABLE.x > 10) | (TABLE.index < 9)),
    ],
)
def test_where_equals_filtering_beforehand(analyse, where, kept):
    data = DATA | {"gappy": [None] * 9 + DATA["x"][9:]}
    answer = analyse("fit", data=data, formula="y ~ scale(x) + g", where=where)
    assert figures(answer) == pytest.approx(
        figures(analyse("fit", data=columns(TABLE[kept]), formula="y ~ scale(x) + g"))
    )
    assert (answer["rows"]["filtered"], "rows_dropped" in notices(answer)) == ((~kept).sum(), False)


@pytest.mark.parametrize(
    ("fields", "code", "mention"),
    [
        ({"formula": "y ~ x + x^2"}, "invalid_formula", "I(x^2)"),
        ({"formula": "y ~ log(x)^2"}, "invalid_formula", "I(log(x)^2)"),
        ({"formula": "y ~ x/z"}, "invalid_formula", "I("),
        ({"formula": "y ~ 2*x"}, "invalid_formula", "I("),
        ({"formula": "y ~ x z"}, "invalid_formula", "position 7"),
        ({"formula": "y ~ `x"}, "invalid_formula", "never closed"),
        ({"formula": "y ~ (x"}, "invalid_formula", "parenthesis"),
        ({"formula": "y ~ __import__('os')"}, "invalid_formula", "no function"),
        ({"formula": "y ~ log(x, 2)"}, "invalid_formula", "one argument"),
        ({"formula": "y ~ poly(x, 1e9)"}, "invalid_formula", "degree"),
        ({"formula": "y ~ y + x"}, "invalid_formula", "response"),
        ({"formula": "y + x"}, "invalid_formula", "~"),
        ({"formula": "y ~ 0"}, "invalid_formula", "nothing to fit"),
        ({"formula": "y ~ " + "(" * 5000 + "x" + ")" * 5000}, "invalid_formula", "nested"),
        ({"formula": "y ~ . - sight"}, "unknown_column", "'site'"),
        (
            {"formula": "y ~ log(x - 9)", "where": "t != 3"},
            "invalid_value",
            f"row {((TABLE.x <= 9) & (TABLE.t != 3)).idxmax()} ",
        ),
        ({"formula": "y ~ exp(1/(x - x))"}, "invalid_value", "'x'"),
        ({"formula": "y ~ poly(count, 3)"}, "invalid_value", "distinct"),
        ({"formula": "y ~ z + I(x * 1e307)"}, "invalid_value", "units"),
        ({"formula": "y ~ month(x)"}, "invalid_value", "dates"),
        ({"formula": "g ~ x"}, "invalid_value", "categories"),
        ({"formula": "y ~ C(t):C(x):C(z)"}, "too_large", "BETAHAT_MAX_DESIGN_COLUMNS"),
        ({"formula": f"y ~ ({'+'.join(f'I(x^{k})' for k in range(26))})^20"}, "too_large", "terms"),
        ({"formula": "y ~ x", "where": "x"}, "invalid_formula", "condition"),
        ({"formula": "y ~ x", "where": "1 < x < 5"}, "invalid_formula", "&"),
        ({"formula": "y ~ x", "where": 'g != "A"'}, "invalid_value", "'a'"),
        ({"formula": "y ~ x", "where": 'day > "March"'}, "invalid_value", "date"),
        ({"formula": "y ~ x", "where": "x > 99"}, "too_few_rows", "`where`"),
        ({"formula": "y ~ x", "response": "y"}, "invalid_request", "not both"),
        ({}, "invalid_request", "`formula`"),
    ],
)
def test_mistakes_are_named(refusal, fields, code, mention):
    problem = refusal("fit", data=DATA, **fields)
    assert (problem["code"], mention in problem["detail"]) == (code, True), problem


@pytest.mark.parametrize(
    ("constraint", "weights"),
    [
        ("(Intercept) = x", {0: 1, 1: -1}),
        ("-g[b c]:x + 2*(x - g[c-1])/4", {6: -1, 1: 0.5, 3: -0.5}),
        ("x : g[ c-1 ] == poly( z,2 )[2]", {7: 1, 5: -1}),
        ("`x:g[b c]` = 0", {6: 1}),
    ],
)
def test_constraints_name_coefficients_in_any_spacing_and_order(analyse, constraint, weights):
    data = DATA | {"g": TABLE.g.replace({"b": "b c", "c": "c-1"}).tolist()}
    request = {"data": data, "formula": "y ~ x * g + poly(z, 2)"}
    estimates = field(analyse("fit", **request)["coefficients"], "estimate")
    found = analyse("hypothesis", **request, constraints=[constraint])["constraints"][0]["estimate"]
    assert found == pytest.approx(sum(weight * estimates[index] for index, weight in weights.items()))


@pytest.mark.parametrize(
    ("constraint", "code"),
    [
        ("x = z = 0", "invalid_formula"),
        ("x != 0", "invalid_formula"),
        ("I(x^2) = 0", "unknown_term"),
        ("log(-x^2) = 0", "invalid_request"),
        ("g[a] = 0", "unknown_term"),
        ("x/0 = 1", "invalid_request"),
    ],
)
def test_bad_constraints_are_refused(error_of, constraint, code):
    assert error_of("hypothesis", data=DATA, formula="y ~ x + z + g", constraints=[constraint])["code"] == code


ATOMS = [
    "x",
    "z",
    "g",
    "h",
    "flag",
    "day",
    "y",
    ".",
    "0",
    "1",
    "2",
    "1e308",
    "0.5",
    '"a"',
    "'2024-01-01'",
    "TRUE",
    "`x`",
    "g[b]",
]
FUNCTIONS = [
    "ns",
    "cut",
    "pmax",
    "ifelse",
    "lag",
    "diff",
    "relevel",
    "I",
    "log",
    "exp",
    "C",
    "poly",
    "scale",
    "center",
    "offset",
    "month",
    "year",
    "is.na",
    "c",
    "",
    "sqrt",
]
OPERATORS = ["+", "+", "-", "*", "/", ":", "^", "==", "=", "<", "&", "|", "%in%", ",", "~"]


def random_expression(rng, depth):
    choice = rng.random()
    if not depth or choice < 0.25:
        return rng.choice(ATOMS)
    if choice < 0.55:
        return f"{rng.choice(FUNCTIONS)}({random_expression(rng, depth - 1)})"
    if choice < 0.62:
        return rng.choice("-!") + random_expression(rng, depth - 1)
    return f"{random_expression(rng, depth - 1)} {rng.choice(OPERATORS)} {random_expression(rng, depth - 1)}"


def test_random_text_parses_back_or_raises_our_own_errors():
    rng, parsed = random.Random(0), 0
    for _ in range(3000):
        text = list(random_expression(rng, 4))
        if rng.random() < 0.4:
            text[rng.randrange(len(text))] = rng.choice("()[]`\"'\\\0\n€.e")
        try:
            tree = parse("".join(text))
        except BetahatError:
            continue
        parsed += 1
        assert parse(show(tree)) == tree
    assert parsed > 1000


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("fit", lambda text: {"formula": f"y ~ {text}", "export": True}),
        ("fit", lambda text: {"formula": f"{text} ~ I({text})"}),
        ("fit", lambda text: {"formula": "y ~ x", "where": text}),
        ("predict", lambda text: {"formula": f"y ~ x * {text}", "new_data": columns(TABLE[:1])}),
        ("hypothesis", lambda text: {"formula": "y ~ x * g + z", "constraints": [text]}),
        ("extra-ss", lambda text: {"formula": "y ~ x * g + z", "test": [text]}),
    ],
)
def test_random_expressions_never_fail_the_service(client, path, fields):
    rng, dataset_id = random.Random(path), client.post("/v1/datasets", json=DATA).json()["dataset_id"]
    statuses = {
        client.post(f"/v1/{path}", json={"dataset_id": dataset_id, **fields(random_expression(rng, 3))}).status_code
        for _ in range(300)
    }
    assert statuses - {413} == {200, 422}
