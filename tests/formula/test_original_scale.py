import numpy as np
import pytest

import betahat
from tests.made_up import notices, staff

TABLE = staff(n=60).assign(y=lambda table: table.x * table.w)


@pytest.mark.parametrize(
    ("response", "inside", "undo"),
    [
        ("log(y + 1)", TABLE.y + 1, lambda inside: inside - 1),
        ("log10(2*y)", 2 * TABLE.y, lambda inside: inside / 2),
        ("log(100 - y)", 100 - TABLE.y, lambda inside: 100 - inside),
        ("I(-100 * log2(y))", TABLE.y, lambda inside: inside),
        ("scale(np.log1p(y/4))", 1 + TABLE.y / 4, lambda inside: 4 * (inside - 1)),
    ],
)
def test_the_original_scale_is_that_of_the_column(response, inside, undo):
    data, new = TABLE.assign(inside=inside), TABLE[:3]
    model = betahat.fit(data, f"{response} ~ z + g", export=True).to_dict()["model"]
    found = betahat.predict(model=model, new_data=new).original_scale
    plain = betahat.predict(data, "log(inside) ~ z + g", new_data=new).original_scale
    assert (found.of, plain.of) == ("y", "inside")
    assert np.array([found.median, found.mean]) == pytest.approx(undo(np.array([plain.median, plain.mean])))
    assert np.array([found.pi_low, found.pi_high]) == pytest.approx(
        np.sort(undo(np.array([plain.pi_low, plain.pi_high])), axis=0)
    )

    found, plain = (
        betahat.means(data, f"{each} ~ z + g", variable="g").to_dict() for each in (response, "log(inside)")
    )
    mean, plain_mean = (each["means"][0]["original_scale"] for each in (found, plain))
    assert (mean["of"], mean["estimate"]) == ("y", pytest.approx(undo(plain_mean["estimate"])))
    assert mean["ci_low"] < mean["estimate"] < mean["ci_high"]
    assert found["contrasts"][0]["percent_difference"] == pytest.approx(plain["contrasts"][0]["percent_difference"])
    assert ("percent_of_shifted" in notices(found)) == (undo(0) != 0)
