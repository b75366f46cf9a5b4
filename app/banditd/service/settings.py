"""The server's settings. Each is a flag of `banditd serve` and a BANDITD_* variable."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from banditd.records.limits import Limits

if TYPE_CHECKING:
    from banditd.store.protocols import Store

ENV_PREFIX = "BANDITD_"
_DEFAULT_PORT = 8000


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, allow_inf_nan=False)

    host: str = Field("127.0.0.1", description="Address to listen on. `::` is every address, IPv4 and IPv6.")
    port: int = Field(_DEFAULT_PORT, ge=0, le=65535, description="Port to listen on.")
    data_dir: Path = Field(Path("banditd-data"), description="Folder of the SQLite store.")
    redis_url: SecretStr | None = Field(
        None,
        description="Keep everything in this Redis instead: redis://user:password@host:6379/0, or for Sentinel "
        "redis+sentinel://user:password@host:26379,other:26379/service/0. Begin with rediss for TLS.",
    )
    config: Path | None = Field(
        None, description="TOML file of bandits to create if they are missing. It never changes one that exists."
    )
    workers: int = Field(
        1, ge=1, le=256, description="How many deciders to run. A decider is a process that answers requests."
    )
    role: Literal["all", "decider", "learner"] = Field(
        "all",
        description="Which processes to run: `decider` only answers requests, `learner` only trains, and `all` does "
        "both.",
    )
    learner_port: int | None = Field(
        None, ge=1, le=65535, description="With --role learner: a port that serves only /healthz, /readyz and /metrics."
    )
    drain_seconds: int = Field(
        1, ge=0, description="How long it goes on answering after a signal to stop, while /readyz says 503."
    )
    api_key: SecretStr | None = Field(
        None, description="The caller's key, for deciding, rewarding, events, merging units and reading a bandit."
    )
    admin_key: SecretStr | None = Field(None, description="The admin's key, for everything.")
    keys_file: Path | None = Field(
        None, description="TOML file of named keys, each for some bandits. It is read again when it changes."
    )
    allow_unauthenticated: bool = Field(False, description="Listen beyond loopback although no key is set.")
    cors_origins: str | None = Field(
        None, description="Origins whose pages may call it from a browser, with commas between."
    )
    allowed_hosts: str | None = Field(
        None, description="Host names that it answers to, with commas between, as in `bandits.example,*.internal`."
    )
    redis_replicas: int = Field(
        0,
        ge=0,
        description="Redis replicas that must confirm a write before it counts. To lose nothing in a failover, give "
        "the number that could be promoted. Above 0 it needs the WAIT command.",
    )
    store_timeout_ms: float = Field(
        80, gt=0, description="How long /decide waits for the store before it answers with `logged` false."
    )
    checkpoint_seconds: float = Field(
        30, gt=0, description="How often a busy bandit's learner saves its state, to restart from."
    )
    retention_seconds: float = Field(
        86_400, ge=0, description="How long the log keeps outcomes that are already learned, for export."
    )
    saved_models: int = Field(3, ge=1, description="Earlier models that a bandit keeps, to roll back to.")
    save_model_seconds: float = Field(
        21_600, gt=0, description="How often a bandit that is learning saves a model to roll back to."
    )
    seed: int | None = Field(
        None,
        ge=0,
        description="For tests: the same requests then get the same arms. In production, every process would draw the"
        " same numbers.",
    )
    max_backlog: int = Field(
        2_000_000,
        ge=1,
        description="How many log entries the learner may fall behind. Beyond that, the bandit's log counts as full.",
    )
    max_queued_calls: int = Field(
        512,
        ge=1,
        description="How many decisions, or rewards, may wait in a worker. Beyond that, a call gets `overloaded`.",
    )

    @field_validator("port", mode="before")
    @classmethod
    def _not_a_service_link(cls, port: object) -> object:
        # Kubernetes sets BANDITD_PORT=tcp://... in every pod beside a Service named banditd.
        return _DEFAULT_PORT if str(port).startswith("tcp://") else port

    @field_validator("learner_port", mode="before")
    @classmethod
    def _not_a_learner_service_link(cls, port: object) -> object:
        # The same, beside a Service named banditd-learner.
        return None if str(port).startswith("tcp://") else port

    @property
    def has_keys(self) -> bool:
        return bool(self.api_key or self.admin_key or self.keys_file)

    @property
    def listed_origins(self) -> list[str]:
        return [origin.strip().rstrip("/") for origin in self.cors_origins.split(",")] if self.cors_origins else []

    def open_store(self) -> "Store":
        if self.redis_url:
            from banditd.service.upgrades.redis import upgrade_bandits
            from banditd.store.redis.store import RedisStore

            return RedisStore(self.redis_url.get_secret_value(), self.max_backlog, self.redis_replicas, upgrade_bandits)
        from banditd.service.upgrades.sqlite import upgrade_tables
        from banditd.store.sqlite.store import SqliteStore

        return SqliteStore(self.data_dir, self.max_backlog, upgrade_tables)
