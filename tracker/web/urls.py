from django.urls import path
from django.views.generic import TemplateView

urlpatterns = [path("projects/<str:project>/issues/<int:number>/", TemplateView.as_view(), name="issue")]
