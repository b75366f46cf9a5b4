"""Field types that requests and configurations share."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    GetPydanticSchema,
    Tag,
    ValidationError,
    model_validator,
)
from pydantic_core import core_schema

from banditd.records.errors import ID_BRANCH, OBJECT_BRANCH, explain

BANDIT_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
DEFAULT_BANDIT = "default"
# The escape of a high surrogate with no low one after it, or of a low one with no high one before it.
_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:[89abAB][0-9a-fA-F]{2}(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F][0-9a-fA-F]{2})"
)


def without_cut_characters(body: bytes) -> bytes:
    """JSON with U+FFFD for each half of an emoji, such as JavaScript's `slice` leaves."""
    # Once escaped backslashes are spelled another way, every backslash starts an escape.
    mended, count = _LONE_SURROGATE.subn(rb"\\ufffd", body.replace(b"\\\\", rb"\u005c"))
    return mended if count else body


class Record(BaseModel):
    """A typo or a value of the wrong type is refused, never coerced or ignored."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def from_json(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            if (mended := without_cut_characters(body)) is not body:
                return cls.from_json(mended)
            raise explain(error) from None

    @classmethod
    def from_fields(cls, fields: object, within: str = "") -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise explain(error, within) from None


def one_error(message: str) -> GetPydanticSchema:
    """Report a failed union as one sentence, not one for each of its branches."""
    return GetPydanticSchema(
        lambda source, handler: core_schema.custom_error_schema(
            handler(source), "wrong_type", custom_error_message=message
        )
    )


ArmId = Annotated[str | int, one_error("An arm id is a string or an integer")]
Key = Annotated[str | int, one_error("Expected a string or an integer")]
Context = Annotated[dict[str, Any] | list[Any], one_error("Expected an object or a list of numbers")]


Values = list[str | bool | int | float]
Condition = dict[str, Annotated[Values, one_error('Expected a list of values, such as ["FR", "BE"]')]]
_LARGEST_PRICE = 1e12


def unwritten(**bounds: Any) -> Any:
    """A field that is None by default, and is then left out of answers."""
    return Field(None, exclude_if=lambda value: value is None, **bounds)


class FeatureTest(Record):
    """A test of one feature of an arm, in the `where` of /decide. Give at least one field."""

    min: float | None = None
    """The lowest value that passes."""
    max: float | None = None
    """The highest value that passes."""
    all: Values | None = Field(None, min_length=1)
    """The feature must have every one of these values."""

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not (self.all or self.is_range):
            raise ValueError("It is empty")
        return self

    @property
    def is_range(self) -> bool:
        return self.min is not None or self.max is not None

    def __len__(self) -> int:
        return 1 + len(self.all or ())


_FILTER_FORMS = 'Expected a list of values, such as ["FR", "BE"], or {"min": 10, "max": 50}, or {"all": ["a", "b"]}'
Filter = dict[str, Annotated[Values | FeatureTest, one_error(_FILTER_FORMS)]]


class DescribedArm(Record):
    """One of the choices. Wherever an arm is sent, its id alone will do."""

    id: ArmId
    """Its name. `7` and `"7"` are one arm."""
    features: Context | None = None
    """What you know of the arm, read like a context. Only the policy `auto` reads them. An arm that a request sends
    without features has those that the bandit lists for its id."""
    value: float | None = unwritten(ge=0, le=_LARGEST_PRICE)
    """What a reward of 1 is worth on this arm; 1 by default. The policy goes by worth: value times predicted reward,
    less cost. Only `auto` and `thompson` can."""
    cost: float | None = unwritten(ge=-_LARGEST_PRICE, le=_LARGEST_PRICE)
    """What it costs to show the arm once; 0 by default."""


def arm_form(arm: object) -> str:
    return OBJECT_BRANCH if isinstance(arm, (dict, DescribedArm)) else ID_BRANCH


Arm = Annotated[Annotated[ArmId, Tag(ID_BRANCH)] | Annotated[DescribedArm, Tag(OBJECT_BRANCH)], Discriminator(arm_form)]


def arm_id(arm: Arm) -> ArmId:
    return arm.id if isinstance(arm, DescribedArm) else arm
