import re
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import betahat


def made_up(n=150):
    random = np.random.default_rng(5)
    table = pd.DataFrame(
        {
            "x": random.uniform(1, 9, n).round(2),
            "income": random.lognormal(10, 0.5, n).round(),
            "g": random.choice(list("abc"), n),
            "flag": random.integers(0, 2, n),
            "firm": np.arange(n) % 15,
            "day": pd.date_range("2015-01-05", periods=n, freq="14D").strftime("%Y-%m-%d"),
            "t": 14 * np.arange(n),
        }
    )
    slope = table.g.map({"a": 0.1, "b": 0.2, "c": -0.1})
    return table.assign(
        y=np.exp(slope * table.x - 0.02 * table.x**2 + 0.4 * np.log(table.income) + random.normal(0, 0.1, n))
    )


DATA = made_up()
AMOUNT = re.compile(r"([\d,.]+)(%?) (higher|lower) \(95% CI ([\d,.]+)%?( lower)? to ([\d,.]+)")


def told(formula, variable, data=DATA, **fields):
    (statement,) = (each for each in betahat.report(data, formula, **fields).statements if each.variable == variable)
    return " ".join(statement.sentences)


def assert_tells(text, fitted, pairs, percent=False):
    """Each amount in the text is statsmodels' difference between a pair of settings, to the digits shown."""
    from patsy import dmatrix

    found = AMOUNT.findall(text)
    assert len(found) == len(pairs), text
    for (size, unit, word, low, spans_zero, high), (start, end) in zip(found, pairs, strict=True):
        rows = DATA.iloc[[0, 0]].reset_index(drop=True).astype({"income": float, "t": float})
        for name in start | end:
            rows[name] = [start.get(name), end.get(name, start.get(name))]
        design = np.asarray(dmatrix(fitted.model.formula.partition("~")[2], pd.concat([rows, DATA])))
        test = fitted.t_test(design[1] - design[0])
        expected = np.array([test.effect[0], *test.conf_int()[0]])
        expected = 100 * np.expm1(expected) if percent else expected
        size, low, high = (each.replace(",", "") for each in (size, low, high))
        sign = 1 if word == "higher" else -1
        ends = [-float(low), float(high)] if spans_zero else sorted([sign * float(low), sign * float(high)])
        assert [sign * float(size), *ends] == pytest.approx(expected, abs=0.51 * 10 ** -len(size.partition(".")[2]))
        assert bool(unit) == percent


def at(share, name="x"):
    return np.quantile(DATA[name], share, method="inverted_cdf")


CURVE = [({"x": at(0.1)}, {"x": at(0.5)}), ({"x": at(0.5)}, {"x": at(0.9)})]
LEVELS = [({"g": "a"}, {"g": level}) for level in "bc"]


@pytest.mark.parametrize(
    ("ours", "theirs", "variable", "words", "pairs"),
    [
        ("y ~ x + g", "y ~ x + g", "x", "each additional unit of x", [({"x": 1}, {"x": 2})]),
        ("y ~ scale(x) + g", "y ~ x + g", "x", "each additional unit of x", [({"x": 1}, {"x": 2})]),
        ("y ~ I(income/1000)", "y ~ income", "income", "10,000 units", [({"income": 0}, {"income": 1e4})]),
        ("y ~ log2(income)", "y ~ np.log(income)", "income", "10% higher income", [({"income": 1}, {"income": 1.1})]),
        (
            "log(y) ~ log(income) + x",
            "np.log(y) ~ np.log(income) + x",
            "income",
            "y being typically",
            [({"income": 1}, {"income": 1.1})],
        ),
        ("log10(y + 1) ~ x", "np.log(y + 1) ~ x", "x", "y + 1 being", [({"x": 1}, {"x": 2})]),
        ("log(y) ~ x + g", "np.log(y) ~ x + g", "g", "where g is a", LEVELS),
        ("y ~ 0 + g + x", "y ~ g + x", "g", "where g is a", LEVELS),
        ('y ~ C(g, ref = "c")', "y ~ g", "g", "where g is c", [({"g": "c"}, {"g": level}) for level in "ab"]),
        ("y ~ flag + x", "y ~ flag + x", "flag", "where flag is 1 than where it is 0", [({"flag": 0}, {"flag": 1})]),
        ("y ~ poly(x, 2) + g", "y ~ x + I(x**2) + g", "x", "bend", CURVE),
        ("y ~ x + I(x^2)", "y ~ x + I(x**2)", "x", "bend", CURVE),
        ("y ~ bs(x, 5)", "y ~ bs(x, knots=DATA.x.quantile([1/3, 2/3]))", "x", "bend", CURVE),
        ("y ~ log(x + 1)", "y ~ np.log1p(x)", "x", "bend", CURVE),
        ("y ~ x * g", "y ~ x * g", "x", "depend on g", [({"x": 1, "g": level}, {"x": 2}) for level in "abc"]),
        (
            "y ~ x * g",
            "y ~ x * g",
            "g",
            "depend on x",
            [(a | {"x": at(q)}, b) for q in (0.25, 0.75) for a, b in LEVELS],
        ),
        ("y ~ day + x", "y ~ t + x", "day", "each year later", [({"t": 0}, {"t": 365.25})]),
        ("y ~ x | firm", "y ~ x + C(firm)", "x", "olding the other variables fixed", [({"x": 1}, {"x": 2})]),
    ],
)
def test_sentences_tell_the_models_own_differences(ours, theirs, variable, words, pairs):
    text = told(ours, variable)
    assert words in text
    assert_tells(text, smf.ols(theirs, DATA).fit(), pairs, percent=ours.startswith("log"))
    assert not re.search("cause|effect|increase|raise|lead", text)


def test_sentences_use_the_requests_covariance():
    fitted = smf.ols("y ~ x + g", DATA).fit(cov_type="HC3", use_t=True)
    assert_tells(told("y ~ x + g", "g", covariance="HC3"), fitted, LEVELS)


def test_no_number_is_given_where_none_is_right():
    assert "No short sentence" in told("y ~ x + income + I(x * income)", "x and income")
    assert "No short sentence" in told("y ~ x * C(firm)", "x")
    assert "cannot tell" in told("y ~ x + twice", "x", DATA.assign(twice=2 * DATA.x))


def test_the_page_is_whole_and_its_request_makes_it_again(client):
    table = DATA.assign(x=DATA.x.mask(DATA.index.isin([3, 7, 8, 9])))
    files = {"data": table.to_csv(sep=";", decimal=",", index=False).encode()}
    fields = {"formula": "log(y) ~ x * g", "where": "g != 'z'", "title": "<b>Q&A</b>"}
    response = client.post("/v1/report?decimal=,", files=files, data=fields)
    page = response.text
    assert response.headers["content-type"].startswith("text/html")
    for expected in ("&lt;b&gt;Q&amp;A", "semicolons", "3 and 7–9", "Partial R²", "Standardized", "Breusch"):
        assert expected in page
    assert page.count("<img") == 5
    assert not re.search(r"<script|<link|https?://", page)
    assert response.headers["betahat-dataset-id"] not in page

    text = client.post("/v1/report?decimal=,&format=text", files=files, data=fields).text
    _, url, *words = shlex.split(text[text.index("curl") :].replace("\\\n", ""))
    again = dict(words[index + 1].split("=", 1) for index, word in enumerate(words) if word == "--form-string")
    assert client.post(url.removeprefix("$BETAHAT"), files=files, data=again).text == page


def test_markdown_has_the_pictures_inside_it():
    text = betahat.report(DATA, "y ~ x").render("markdown")
    assert text.count("][plot-") == text.count("data:image/png") == 5


def test_without_the_extra_the_page_says_so(monkeypatch):
    monkeypatch.setattr("betahat.analyses.report.page.can_draw", lambda: False)
    report = betahat.report(DATA, "y ~ x")
    assert "<img" not in report.render()
    assert "has no pictures" in report.render()
    assert "no_pictures" in [notice.code for notice in report.notices]


def test_a_summary_has_the_same_sentences_and_no_checks():
    summary = betahat.summarize(pa.table(DATA).to_batches(), ["y", "x", "income"])
    report = betahat.report(summary=summary, formula="y ~ x + income")
    assert report.statements == betahat.report(DATA, "y ~ x + income").statements
    assert report.findings is None
    assert "which a summary lacks" in report.render()


@pytest.mark.parametrize(
    ("formula", "fields"),
    [
        ("y ~ 1", {}),
        ("x ~ I(2 * x)", {}),
        ("y ~ x", {"where": "row() < 2"}),
        ("y ~ x + flag", {"where": "flag == 1"}),
        ("flag ~ x", {"where": "flag == 1"}),
        ("y ~ x + g", {"where": "g == 'a'"}),
        ("y ~ 0 + x + offset(flag)", {}),
        ("I(1/y) ~ cut(x, c(0, 3, 6, 9)) + I(x > 5):income", {}),
        ("y ~ day + month(day) + lag(x, 1) + diff(income)", {"time": "day"}),
        ("y ~ x", {"time": "day", "errors": "ar1"}),
        ("y ~ x * income * g", {"weights": "flag", "weight_kind": "frequency"}),
        ("y ~ log(income / x)", {"weights": "1 / x"}),
        ("y ~ ns(x, 3) | firm + g", {"covariance": "CR1", "cluster": "firm"}),
    ],
)
def test_an_awkward_model_still_gets_a_page(formula, fields):
    text = str(betahat.report(DATA, formula, **fields))
    assert "To make this report again" in text
    assert not re.search(r"\b(nan|inf|None)\b", text)


def test_the_summary_says_what_was_not_tested():
    assert "could not test constant variance" in " ".join(str(betahat.report(DATA, "y ~ x | firm")).split())


def test_a_missing_value_is_spoken_of_as_one():
    text = told("y ~ x + is.na(income)", "income", DATA.assign(income=DATA.income.mask(DATA.flag == 1)))
    assert "where income is missing than where it is known" in text


def test_a_difference_that_the_formula_rules_out_is_not_told_as_an_estimate():
    assert "no higher or lower (as the formula has it)" in told("y ~ flag:x", "x")
