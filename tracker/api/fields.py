"""The kinds of value that requests and answers carry."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, WithJsonSchema

from tracker.access import Ability
from tracker.actions.issues import LARGEST_NUMBER
from tracker.api.auth import Caller
from tracker.masking.quotes import bare_failure
from tracker.text import clean


class Input(BaseModel):
    """A misspelt key is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, use_enum_values=True)

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


def caller_of(info: ValidationInfo) -> Caller:
    assert info.context is not None
    caller: Caller = info.context["request"].auth
    return caller


def _redact(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, dict):
        return {key: _redact(item, info) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact(item, info) for item in value]
    return caller_of(info).redactor.text(value) if isinstance(value, str) else value


def _if_logs_are_shown(value: Any, info: ValidationInfo) -> Any:
    """Or else an empty one of its type."""
    return _redact(value, info) if value is None or caller_of(info).redactor.sees_logs else type(value)()


def _build_log(log: str, info: ValidationInfo) -> str:
    redactor = caller_of(info).redactor
    return redactor.build_log(log) if redactor.sees_logs else ""


def _sentence(text: str, info: ValidationInfo) -> str:
    """A note is a person's own words, and quotes no run."""
    redactor, so_far = caller_of(info).redactor, info.data
    return redactor.text(text) if so_far.get("kind") == "note" else redactor.sentence(text, so_far.get("project", ""))


def _failure(failure: dict[str, Any], info: ValidationInfo) -> Any:
    return _redact(failure if caller_of(info).redactor.sees_logs else bare_failure(failure), info)


def _withhold(value: Any, info: ValidationInfo) -> Any:
    return value if caller_of(info).may(Ability.CONFIGURE) else None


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
OrNull = Annotated[str | None, AfterValidator(lambda text: text or None)]
REDACTED = AfterValidator(_redact)  # for what may repeat a variable or a URL's credentials
Redacted = Annotated[str, REDACTED]
# These the public gets empty, or without what they quote, unless the project shows it logs.
LOGGED = AfterValidator(_if_logs_are_shown)
Logged = Annotated[str, LOGGED]
BuildLog = Annotated[str, AfterValidator(_build_log)]
Sentence = Annotated[str, AfterValidator(_sentence)]
ReadFailure = Annotated[dict[str, Any], AfterValidator(_failure)]
FOR_MAINTAINERS = AfterValidator(_withhold)
Secret = Annotated[str | None, FOR_MAINTAINERS, Field(description="Null except to maintainers.")]
