"""The API's description of itself."""

from typing import Any

from ninja import NinjaAPI
from ninja.openapi.schema import OpenAPISchema
from ninja.operation import Operation

from tracker.access import LEAST_ROLE, Ability
from tracker.api.auth import ApiToken

REFUSAL = {
    "description": "Refused, and nothing was changed.",
    "content": {
        "application/json": {
            "schema": {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}
        }
    },
}


class Description(OpenAPISchema):
    """Adds what every route has: the role that it takes, and the form of a refusal."""

    def operation_details(self, operation: Operation) -> dict[str, Any]:
        details = super().operation_details(operation)
        guard = operation.auth_callbacks[0]
        assert isinstance(guard, ApiToken)
        public = ", or anyone under `serve --public`" if guard.ability is Ability.READ else ""
        role = f"Role: {LEAST_ROLE[guard.ability].label.lower()}{public}."
        details["description"] = f"{details.get('description', '')}\n\n{role}".strip()
        details["summary"] = details["summary"].capitalize()
        details["responses"]["4XX"] = REFUSAL
        return details

    def add_schema_definitions(self, definitions: dict[str, Any]) -> None:
        # Ninja would let one class silently stand for another of the same name, such as two models' `Kind`.
        for name, definition in definitions.items():
            assert self.schemas.setdefault(name, definition) == definition, f"Two schemas are named {name}."


class DescribedAPI(NinjaAPI):
    def get_openapi_operation_id(self, operation: Operation) -> str:
        return operation.view_func.__name__

    def get_openapi_schema(self, *, path_prefix: str | None = None, path_params: Any = None) -> OpenAPISchema:
        return Description(self, path_prefix or self.get_root_path(path_params or {}))
