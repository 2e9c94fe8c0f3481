"""The kinds of value that requests and answers carry."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, WithJsonSchema

from tracker.access import Ability
from tracker.actions.issues import LARGEST_NUMBER
from tracker.api.auth import Caller
from tracker.text import clean


class Input(BaseModel):
    """A misspelt key is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, use_enum_values=True)

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


def _caller(info: ValidationInfo) -> Caller:
    assert info.context is not None
    caller: Caller = info.context["request"].auth
    return caller


def _redact(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, dict):
        return {key: _redact(item, info) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact(item, info) for item in value]
    return _caller(info).redact(value) if isinstance(value, str) else value


def _withhold(value: Any, info: ValidationInfo) -> Any:
    return value if _caller(info).may(Ability.CONFIGURE) else None


# In requests.
BY_VALUE = Field(strict=False)  # for an enum, of which JSON can only give the value
Id = Annotated[int, Field(ge=1, le=2**63 - 1)]
Number = Annotated[int, Field(ge=1, le=LARGEST_NUMBER)]
Name = Annotated[str, Field(max_length=255)]  # of what is looked up outside the database, such as a revision
Text = Annotated[str, AfterValidator(lambda text: clean(text))]  # in a URL; a body is cleaned as a whole
Priority = Literal["none", "low", "medium", "high", "urgent"]

# In answers.
Figure = Annotated[
    float | None,
    WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": ["inf", "-inf", "nan"]}, {"type": "null"}]}),
]
Redacted = Annotated[str, AfterValidator(_redact)]  # what may repeat a variable or a URL's credentials
OrNull = Annotated[str | None, AfterValidator(lambda text: text or None)]
RedactedData = Annotated[dict[str, Any], AfterValidator(_redact)]
FOR_MAINTAINERS = AfterValidator(_withhold)
Secret = Annotated[str | None, FOR_MAINTAINERS, Field(description="Null except to maintainers.")]
