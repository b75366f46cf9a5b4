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

    host: str = Field("127.0.0.1", description="Address to listen on.")
    port: int = Field(_DEFAULT_PORT, ge=0, le=65535, description="Port to listen on.")
    data_dir: Path = Field(Path("banditd-data"), description="Folder of the SQLite store.")
    redis_url: SecretStr | None = Field(None, description="Keep everything in this Redis instead.")
    config: Path | None = Field(None, description="TOML file of bandits to create if they are missing.")
    workers: int = Field(1, ge=1, le=256, description="Decider processes.")
    role: Literal["all", "decider", "learner"] = Field("all", description="Which processes to run.")
    learner_port: int | None = Field(None, ge=1, le=65535, description="Port for a learner's probes and metrics.")
    drain_seconds: int = Field(1, ge=0, description="How long it still serves after a signal to stop.")
    api_key: SecretStr | None = Field(None, description="Bearer key for deciding, rewarding and reading.")
    admin_key: SecretStr | None = Field(None, description="Bearer key for everything.")
    keys_file: Path | None = Field(None, description="TOML file of named keys, reread when it changes.")
    allow_unauthenticated: bool = Field(False, description="Listen beyond loopback although no key is set.")
    cors_origins: str | None = Field(None, description="Origins whose pages may call it, with commas between.")
    allowed_hosts: str | None = Field(None, description="Host names that it answers to, with commas between.")
    redis_replicas: int = Field(0, ge=0, description="Redis replicas that must confirm a write before it counts.")
    store_timeout_ms: float = Field(
        80, gt=0, description="How long /decide waits for the store before it answers unlogged."
    )
    checkpoint_seconds: float = Field(30, gt=0, description="Time between a busy bandit's checkpoints.")
    retention_seconds: float = Field(86_400, ge=0, description="How long the log keeps outcomes, for export.")
    saved_models: int = Field(3, ge=1, description="Earlier models that a bandit keeps, to roll back to.")
    save_model_seconds: float = Field(21_600, gt=0, description="Time between the models that it saves unasked.")
    seed: int | None = Field(None, ge=0, description="For tests: a model then answers the same requests the same way.")
    max_backlog: int = Field(2_000_000, ge=1, description="Unread events at which a bandit's log counts as full.")
    max_queued_calls: int = Field(512, ge=1, description="Waiting decisions, or rewards, past which a call gets a 503.")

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
