"""What an operator can set, each by a BETAHAT_* variable."""

from dataclasses import fields
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from betahat.limits import Limits

MEGABYTE = 2**20
PREFIX = "BETAHAT_"
PROGRAM_MB = 256
"""The part of a worker's memory that its libraries and its image renderer take."""
BODY_MULTIPLE = 4
"""A body and the table made of it take up to this many times the body's size."""


def _split_at_commas(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


_COMMA_SEPARATED = BeforeValidator(_split_at_commas)


def _cache_mb(earlier: dict[str, Any]) -> float:
    return float(earlier["memory_mb"] / 4)


def _in_flight_mb(earlier: dict[str, Any]) -> float:
    cache_mb = min(earlier["cache_mb"], _cache_mb(earlier))
    return float((earlier["memory_mb"] - PROGRAM_MB - cache_mb) / BODY_MULTIPLE)


class Settings(BaseSettings, Limits):
    """The limits on one request, and the settings of the process that serves it."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )

    memory_mb: float = Field(default=2048, ge=384)
    cache_mb: float = Field(default_factory=_cache_mb, ge=0)
    cache_ttl_seconds: float = Field(default=3600, gt=0)
    redis_url: SecretStr | None = None
    api_keys: Annotated[tuple[SecretStr, ...], NoDecode, _COMMA_SEPARATED] = ()
    cors_origins: Annotated[tuple[str, ...], NoDecode, _COMMA_SEPARATED] = ()
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, _COMMA_SEPARATED] = ()
    threads: int = Field(default=4, gt=0)
    max_waiting: int = Field(default=128, ge=0)
    max_in_flight_mb: float = Field(default_factory=_in_flight_mb, gt=0)
    stall_seconds: float = Field(default=30, gt=0)
    access_log: bool = True

    @property
    def worker_mb(self) -> float:
        """The worker's memory. Unless it is set, it grows to hold a larger cache or allowance that is."""
        parts = PROGRAM_MB + self.cache_mb + BODY_MULTIPLE * self.max_in_flight_mb
        return self.memory_mb if "memory_mb" in self.model_fields_set else max(self.memory_mb, parts)

    @field_validator(*(limit.name for limit in fields(Limits)))
    @classmethod
    def _positive(cls, limit: float) -> float:
        if limit <= 0:
            raise ValueError("a limit must be above 0")
        return limit

    @field_validator("cors_origins")
    @classmethod
    def _named_origins(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        if any("*" in origin or "://" not in origin for origin in origins):
            raise ValueError("name each origin in full, such as https://app.example.com")
        return tuple(origin.rstrip("/").lower() for origin in origins)

    @field_validator("allowed_hosts")
    @classmethod
    def _named_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if any("*" in host or "/" in host or host.count(":") == 1 for host in hosts):
            raise ValueError("name each host in full, with no scheme or port, such as stats.example.com")
        return tuple(host.strip("[]").lower() for host in hosts)

    @field_validator("redis_url")
    @classmethod
    def _redis_scheme(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("the URL must start with redis://, rediss:// or unix://")
        return url
