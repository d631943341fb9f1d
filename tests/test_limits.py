import pytest

from betahat.errors import TooSlow
from betahat.limits import Budget, paced, within


@pytest.mark.parametrize(("count", "taken"), [(50, 50), (500, 2)])
def test_steps_that_cannot_finish_in_time_are_refused_early(monkeypatch, count, taken):
    steps = []
    monkeypatch.setattr("betahat.limits.monotonic", lambda: float(len(steps)))
    try:
        with within(Budget(deadline=60)):
            steps.extend(step for step in paced(range(count)))
    except TooSlow:
        assert taken < count
    assert len(steps) == taken
