"""The tracker as a Django app."""

from importlib import import_module

from django.apps import AppConfig

# The modules that listen to `models.signals`.
RECEIVERS = (
    "tracker.issues.uploads.inbox",
    "tracker.investigations.drafts",
    "tracker.investigations.experiments",
    "tracker.integrations.github.pulls.reporting",
)


class TrackerConfig(AppConfig):
    name = "tracker"

    def ready(self) -> None:
        for module in RECEIVERS:
            import_module(module)
