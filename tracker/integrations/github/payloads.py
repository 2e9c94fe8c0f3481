"""The few fields of GitHub's answers that we read. Most may be missing or null."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, Field, ValidationError, WrapValidator, model_validator

from tracker.base.text import clean
from tracker.integrations.github.errors import Faulted
from tracker.models.addresses import Address, address_in


def _or_none(value: object, validate: Any) -> Any:
    try:
        return validate(value)
    except ValidationError:
        return None


Time = Annotated[AwareDatetime | None, WrapValidator(_or_none)]


class Payload(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        given = {key: value for key, value in data.items() if value is not None}
        return {key: clean(value) if isinstance(value, str) else value for key, value in given.items()}


class User(Payload):
    login: str = ""

    @property
    def name(self) -> str:
        return clean(self.login, 200) or "someone"


class App(Payload):
    slug: str = ""


class Installation(Payload):
    id: int


class InstallationToken(Payload):
    token: str


class Permission(Payload):
    permission: str = ""


class Comment(Payload):
    id: int
    body: str = ""
    user: User = User()


class UpstreamIssue(Payload):
    number: int = 0
    state: Literal["open", "closed"]
    state_reason: str = ""
    title: str = ""
    body: str = ""
    user: User = User()
    closed_by: User = User()
    created_at: Time = None
    url: str = ""
    html_url: str = ""
    pull_request: dict[str, Any] | None = None

    @property
    def address(self) -> Address | None:
        return address_in(self.html_url) or address_in(self.url)


class SearchResults(Payload):
    total_count: int
    incomplete_results: bool = False
    items: list[UpstreamIssue]


class UpstreamEvent(Payload):
    event: str = ""
    actor: User = User()


class Head(Payload):
    sha: str = Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")


class Repository(Payload):
    id: int


class Branch(Head):
    repo: Repository | None = None  # None for a fork that was deleted


class Base(Payload):
    ref: str
    repo: Repository | None = None


class ListedPull(Payload):
    number: int = Field(gt=0, lt=2**31)
    state: str
    draft: bool = False
    user: User = User()
    head: Branch
    base: Base
    updated_at: AwareDatetime
    merged_at: Time = None

    @property
    def from_fork(self) -> bool:
        return self.head.repo is None or self.head.repo != self.base.repo


class CommitStatus(Payload):
    state: str


class Pull(Payload):
    head: Annotated[Head | None, WrapValidator(_or_none)] = None
    merged: bool = False
    merged_at: Time = None


P = TypeVar("P", bound=Payload)


def parse(shape: type[P], data: object) -> P:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        raise Faulted("GitHub's answer is not of the shape that its API promises.") from error
