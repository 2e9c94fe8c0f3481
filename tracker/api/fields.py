"""The types of the values in requests and answers. Those in answers hide what the caller may not see."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, WithJsonSchema

from tracker.api.auth import Caller
from tracker.base.text import clean
from tracker.issues.actions import LARGEST_NUMBER
from tracker.security.access import Ability
from tracker.security.redaction import bare_failure
from workers.protocol import Criteria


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
    """The value, redacted, if the caller may see logs. Otherwise an empty value of its type."""
    return _redact(value, info) if value is None or caller_of(info).redactor.sees_logs else type(value)()


def _build_log(log: str, info: ValidationInfo) -> str:
    redactor = caller_of(info).redactor
    return redactor.build_log(log) if redactor.sees_logs else ""


def _live_log(lines: str, info: ValidationInfo) -> str:
    redactor = caller_of(info).redactor
    return redactor.live_log(lines) if redactor.sees_logs else ""


def _sentence(text: str, info: ValidationInfo) -> str:
    """A note is a person's own words, and quotes no run."""
    redactor, so_far = caller_of(info).redactor, info.data
    return redactor.text(text) if so_far.get("kind") == "note" else redactor.sentence(text, so_far.get("project", ""))


def _failure(failure: dict[str, Any], info: ValidationInfo) -> Any:
    return _redact(failure if caller_of(info).redactor.sees_logs else bare_failure(failure), info)


def _criteria(criteria: Criteria | None, info: ValidationInfo) -> Criteria | None:
    """The public is not told the names of a model's inputs and outputs."""
    if criteria is None or caller_of(info).redactor.sees_logs:
        return criteria
    return criteria.model_copy(update={"outputs": {}, "mask": ""})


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
# The public gets these empty, or without what they quote, unless the project has public logs.
LOGGED = AfterValidator(_if_logs_are_shown)
Logged = Annotated[str, LOGGED]
BuildLog = Annotated[str, AfterValidator(_build_log)]
LiveLog = Annotated[str, AfterValidator(_live_log)]
Sentence = Annotated[str, AfterValidator(_sentence)]
ReadFailure = Annotated[dict[str, Any], AfterValidator(_failure)]
ShownCriteria = Annotated[Criteria | None, AfterValidator(_criteria)]
FOR_MAINTAINERS = AfterValidator(_withhold)
Secret = Annotated[str | None, FOR_MAINTAINERS, Field(description="Null except to maintainers.")]
