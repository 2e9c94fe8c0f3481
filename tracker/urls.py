from django.urls import include, path

from tracker import monitoring
from tracker.api import runner
from tracker.github import webhooks

urlpatterns = [
    path("healthz", monitoring.healthz),
    path("metrics", monitoring.metrics),
    *runner.urlpatterns,
    path("api/v1/", include("tracker.api.urls")),
    path("webhooks/github", webhooks.receive),
    path("webhooks/github/", webhooks.receive, name="github-webhook"),  # GitHub follows no redirect
    path("", include("tracker.web.urls")),
]
