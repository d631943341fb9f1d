import re
from pathlib import Path

import pytest

from betahat.cli import main
from betahat.settings import Settings


def test_settings_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("BETAHAT_MAX_GROUPS", "7")
    monkeypatch.setenv("BETAHAT_API_KEYS", "first-key, second-key,")
    settings = Settings()
    assert settings.max_groups == 7
    assert [key.get_secret_value() for key in settings.api_keys] == ["first-key", "second-key"]
    assert "first-key" not in repr(settings)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("BETAHAT_CACHE_MB", "-1"),
        ("BETAHAT_MAX_BODY_MB", "lots"),
        ("BETAHAT_MAX_COMPUTE_SECONDS", "0"),
        ("BETAHAT_MEMORY_MB", "2"),
        ("BETAHAT_ALLOWED_HOSTS", "https://stats.example.com"),
        ("BETAHAT_CORS_ORIGINS", "*"),
        ("BETAHAT_REDIS_URL", "localhost:6379"),
    ],
)
def test_a_bad_setting_stops_the_start_and_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit, match=name):
        main(["serve"])


@pytest.mark.parametrize(
    ("given", "worker_cache_and_in_flight"),
    [
        ({}, (2048, 512, 320)),
        ({"memory_mb": 1024}, (1024, 256, 128)),
        ({"cache_mb": 0}, (2048, 0, 448)),
        ({"cache_mb": 4096, "max_in_flight_mb": 1024}, (8448, 4096, 1024)),
    ],
)
def test_the_allowances_and_the_memory_follow_each_other(given, worker_cache_and_in_flight):
    settings = Settings(**given)
    assert (settings.worker_mb, settings.cache_mb, settings.max_in_flight_mb) == worker_cache_and_in_flight


def test_the_manual_gives_every_setting_and_numeric_default():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    documented = dict(re.findall(r"^\| `BETAHAT_(\w+)` \| ([^|]+) \|", manual, re.M))
    assert set(documented) == {name.upper() for name in Settings.model_fields}
    for name, field in Settings.model_fields.items():
        if type(field.default) in (int, float):
            assert documented[name.upper()] == f"{field.default:,}"
