from tracker.models.blocker import Blocker
from tracker.models.build import Build
from tracker.models.case import Case
from tracker.models.environment import Environment
from tracker.models.event import Event
from tracker.models.issue import Issue
from tracker.models.job import Job, Lease
from tracker.models.person import Person
from tracker.models.project import Project
from tracker.models.report import Report
from tracker.models.reproducer import Blob, Reproducer
from tracker.models.revision import Revision
from tracker.models.run import Run
from tracker.models.runner import Runner
from tracker.models.standing import Standing
from tracker.models.token import Token

__all__ = [
    "Blob",
    "Blocker",
    "Build",
    "Case",
    "Environment",
    "Event",
    "Issue",
    "Job",
    "Lease",
    "Person",
    "Project",
    "Report",
    "Reproducer",
    "Revision",
    "Run",
    "Runner",
    "Standing",
    "Token",
]
