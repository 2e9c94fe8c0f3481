from django.urls import include, path

from tracker.api import runner

urlpatterns = [
    path("api/runner/", runner.api.urls),
    path("", include("tracker.web.urls")),
]
