"""Every list comes a page at a time. None is counted, and one that can grow without end is never skipped through."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Schema
from pydantic import BaseModel, Field

from tracker.api.wire import absolute_url

Item = TypeVar("Item")
Paged = dict[str, Any]


class Page(Schema, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The URL of the next page, or null on the last.")


class Paging(BaseModel):
    limit: int = Field(50, ge=1, le=200)
    cursor: int | None = Field(None, ge=0, le=2**53, description="Take it from `next`.")

    def by_key(self, request: HttpRequest, records: QuerySet[Any], order: str = "pk") -> Paged:
        """`order` names a unique integer. The last page costs what the first does, and new records shift none."""
        key = order.removeprefix("-")
        if self.cursor is not None:
            records = records.filter(**{f"{key}__{'gt' if key == order else 'lt'}": self.cursor})
        found = list(records.order_by(order)[: self.limit + 1])
        return self._page(request, found, getattr(found[: self.limit][-1], key) if found else 0)

    def by_offset(self, request: HttpRequest, records: QuerySet[Any] | Sequence[Any]) -> Paged:
        """For what is in an order of its own."""
        start = self.cursor or 0
        return self._page(request, list(records[start : start + self.limit + 1]), start + self.limit)

    def _page(self, request: HttpRequest, found: list[Any], cursor: int) -> Paged:
        if len(found) <= self.limit:
            return {"items": found, "next": None}
        query = request.GET.copy()
        query["cursor"] = str(cursor)
        path = request.get_full_path().partition("?")[0] + f"?{query.urlencode()}"
        return {"items": found[: self.limit], "next": absolute_url(request, path)}
