from pydantic import BaseModel, Field


class Limits(BaseModel):
    """Bounds on one request. A refusal names the setting, so the caller knows what to raise."""

    max_body_bytes: int = Field(1 << 20, ge=1, description="Largest request body.")
    max_batch_items: int = Field(
        1000, ge=1, description="Most requests in a batch, imported rows, or items in an edit of arms."
    )
    max_batch_bytes: int = Field(16 << 20, ge=1, description="Largest body of a batch, an import or an edit of arms.")
    max_model_bytes: int = Field(512 << 20, ge=1, description="Largest uploaded model.")
    max_features: int = Field(4096, ge=1, description="Most features in a context or an arm.")
    max_nesting: int = Field(8, ge=1, le=100, description="Deepest nesting in a context or an arm.")
    max_arms: int = Field(
        1000, ge=1, description="Most arms in a request, or in the arms of a PUT or PATCH of a bandit."
    )
    max_catalogue_arms: int = Field(1_000_000, ge=1, description="Most arms that a bandit lists.")
    max_id_length: int = Field(
        256, ge=1, description="Most characters in a unit, or in an arm, decision, reward or event id."
    )
