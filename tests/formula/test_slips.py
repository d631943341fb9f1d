import pytest

import betahat
from betahat.errors import BetahatError
from tests.made_up import staff

TABLE = staff(n=30).assign(**{"ad spend": lambda table: table.w, "day": "2024-03-01"})


@pytest.mark.parametrize(
    ("field", "text", "advice"),
    [
        ("formula", 'y ~ x + "ad spend"', "`ad spend`"),
        ("formula", "'ad spend' ~ x", "`ad spend`"),
        ("formula", 'y ~ log("ad spend")', "`ad spend`"),
        ("formula", 'y ~ C("g")', "without them"),
        ("formula", "y ~ ad spend", "backticks"),
        ("formula", "y ~ price in euros", "`net sales`"),
        ("formula", "y ~ x, g", "Join terms with +"),
        ("formula", "y ~ x and g", "Join terms with +"),
        ("formula", "lm(y ~ x)", "formula alone"),
        ("formula", "m <- y ~ x", "formula alone"),
        ("formula", "y ~ x, data = d", "formula alone"),
        ("formula", '"y ~ x"', "formula alone"),
        ("formula", "y ~ I(x * 7,5)", "decimal point"),
        ("formula", "y ~ pmax(x - 7,5, 0)", "decimal point"),
        ("formula", "y ~ “ad spend”", "straight quotes"),
        ("formula", "y ~ I(g == N)", 'in quotes: "N"'),
        ("formula", "y ~ splines::ns(x, 3)", "package"),
        ("formula", "y ~ x + (1 | g)", "y ~ x | g"),
        ("formula", "y ~ i(t, x)", "event study"),
        ("formula", "y ~ ln(x)", "log()"),
        ("formula", "y ~ x*x", "I(x^2)"),
        ("formula", "y ~ z + x:g:x", "I(x^2)"),
        ("formula", "y ~ log(x) * z * log(x)", "I(log(x)^2)"),
        ("formula", "y ~ row()", "`where`"),
        ("where", '"ad spend" > 1', "`ad spend`"),
        ("where", '"g" == "a"', "without them: g"),
        ("where", "x > 1 and z > 0", "Write &"),
        ("where", 'g == "a" OR z > 0', "Write |"),
        ("where", "not x > 1", "Write !"),
        ("where", 'g in c("a")', "%in%"),
        ("where", "x > 7,5", "decimal point"),
        ("where", "x > 7, z > 0", "Join conditions"),
        ("where", "g == ‘a’", "straight quotes"),
        ("where", "g == N", 'in quotes: "N"'),
        ("where", "g %in% c(a, b)", 'in quotes: "a"'),
        ("where", "g == North East", "text in quotes"),
        ("where", "x != NA", "is.na"),
        ("where", "x <> 1", "Write !="),
        ("where", "x ≥ 1", "Write >="),
        ("where", "day >= 2024-03-01", "date in quotes"),
    ],
)
def test_each_slip_gets_its_own_advice(field, text, advice):
    with pytest.raises(BetahatError) as error:
        betahat.fit(TABLE, **{"formula": "y ~ x", field: text})
    assert advice in str(error.value)
