"""Filtering and sorting issues."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, Self
from urllib.parse import urlencode

from django.db import models
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Subquery, When
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from tracker.errors import UserError
from tracker.listing.needs import Need, needing
from tracker.listing.redaction import Redactor
from tracker.models import Case, Event, Issue, Person, Standing
from tracker.text import clean
from workers.protocol import Outcome

ME, NOBODY = "@me", "@nobody"
MOST_WORDS = 12

Text = Annotated[str, AfterValidator(lambda text: clean(text.strip(), 500))]
Sort = Literal["priority", "severity", "number", "created", "updated", "evidence", "mismatch", "diff"]


class IssueQuery(BaseModel):
    """Every field may be left out. The filters narrow each other."""

    q: Text = Field(
        default="", description="Words that the title, a case's name or the upstream link holds; or a number."
    )
    project: Text = ""
    state: Literal["open", "closed", "all"] = "open"
    needs: Need | None = None
    outcome: Outcome | None = Field(default=None, description="Of a case's newest run.")
    environment: Text = Field(
        default="", description="Where a case must pass; with `outcome`, where it had that outcome."
    )
    operator: Text = Field(default="", description="An ONNX operator in a case's model.")
    label: Text = ""
    assignee: Text = Field(default="", description=f"A person's name, {ME} or {NOBODY}.")
    sort: Sort = "priority"
    order: Literal["desc", "asc"] = "desc"

    @classmethod
    def read(cls, parameters: Mapping[str, object]) -> Self:
        try:
            return cls.model_validate({name: parameters[name] for name in cls.model_fields if parameters.get(name)})
        except ValidationError as error:
            problem = error.errors()[0]
            raise UserError(f"Bad {problem['loc'][0]}: {problem['msg']}.") from error

    def encode(self) -> str:
        return urlencode(self.model_dump(mode="json", exclude_defaults=True))

    def issues(self, person: object = None) -> QuerySet[Issue]:
        """`person` is whoever asks."""
        keys = [_sort_key(self.sort), *([_sort_key("severity")] if self.sort == "priority" else [])]
        ordering = [key.asc(nulls_last=True) if self.order == "asc" else key.desc(nulls_last=True) for key in keys]
        return (
            Issue.objects.filter(*self._conditions(person))
            .select_related("project", "summary")
            .order_by(*ordering, "-pk")
        )

    def _conditions(self, person: object) -> Iterator[Q]:
        redactor = Redactor(person)
        yield from (_mentions(word, redactor) for word in self.q.split()[:MOST_WORDS])
        if self.project:
            yield Q(project__name=self.project)
        if self.state != "all":
            yield Q(state=self.state)
        if self.needs:
            yield needing(self.needs)
        if self.outcome:
            where = {"environment__name": self.environment} if self.environment else {}
            yield _has_standing(outcome=self.outcome, **where)
        elif self.environment:
            yield _has_standing(environment__name=self.environment, required=True)
        if self.operator:
            yield _has_case(reproducer__operators__icontains=f" {self.operator} ")
        if self.label:
            yield Q(labels__name=self.label.lower())
        if self.assignee == ME:
            yield Q(assignee=person) if isinstance(person, Person) else Q(pk__in=[])
        elif self.assignee:
            yield Q(assignee=None) if self.assignee == NOBODY else Q(assignee__username=self.assignee)


def _has_standing(**conditions: object) -> Q:
    return Q(Exists(Standing.objects.filter(case__issue=OuterRef("pk"), **conditions)))


def _has_case(**conditions: str) -> Q:
    return Q(Exists(Case.objects.filter(issue=OuterRef("pk"), **conditions)))


def _mentions(word: str, redactor: Redactor) -> Q:
    cases = Case.objects.filter(_shows(Case, "name", word, redactor), issue=OuterRef("pk"))
    found = _shows(Issue, "title", word, redactor) | Q(upstream_repository__icontains=word) | Q(Exists(cases))
    if number := re.fullmatch(r"#?([0-9]{1,9})", word):
        numbered = Q(number=number[1]) | Q(upstream_number=number[1])
        return numbered if word.startswith("#") else found | numbered
    return found


def _shows(model: type[Issue | Case], field: str, word: str, redactor: Redactor) -> Q:
    """Not where only hidden text holds the word, or a search could spell that out a letter at a time."""
    holds = Q(**{f"{field}__icontains": word})
    suspects = model.objects.filter(holds, **({} if redactor.hidden else {f"{field}__contains": "@"}))  # as of a URL
    shown = ((pk, text, redactor.text(text)) for pk, text in suspects.values_list("pk", field))
    return holds & ~Q(pk__in=[pk for pk, text, seen in shown if seen != text and word.lower() not in seen.lower()])


def _sort_key(sort: Sort) -> F | Subquery | models.Case:
    if sort == "severity":
        return F("summary__severity")
    if sort == "updated":
        return Subquery(Event.objects.filter(issue=OuterRef("pk")).order_by("-created_at").values("created_at")[:1])
    if field := {"mismatch": "summary__mismatch_percent", "diff": "summary__max_abs_diff"}.get(sort):
        nan_is_worst = When(Q(**{field: math.nan}), then=math.inf)
        return models.Case(nan_is_worst, default=F(field), output_field=models.FloatField())
    return F({"created": "created_at", "evidence": "evidence_at"}.get(sort, sort))
