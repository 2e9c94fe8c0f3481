from tracker.models.blocker import Blocker
from tracker.models.build import Build
from tracker.models.bulk_change import BulkChange
from tracker.models.case import Case
from tracker.models.environment import Environment
from tracker.models.errand import Errand
from tracker.models.event import Event
from tracker.models.experiment import Experiment
from tracker.models.hidden_value import HiddenValue
from tracker.models.inbox import InboxGroup, InboxTest
from tracker.models.issue import Issue
from tracker.models.job import Job, Lease
from tracker.models.label import Label
from tracker.models.notice import Notice
from tracker.models.outgoing import Outgoing
from tracker.models.person import Person
from tracker.models.project import Project
from tracker.models.quota import Quota
from tracker.models.report import Report
from tracker.models.reproducer import Blob, Reproducer
from tracker.models.revision import Revision
from tracker.models.run import Run
from tracker.models.runner import Offer, Runner
from tracker.models.saved_view import SavedView
from tracker.models.sign_in_attempt import SignInAttempt
from tracker.models.standing import Standing
from tracker.models.summary import Summary
from tracker.models.sweep import DraftIssue, Sweep, SweptTest
from tracker.models.thread import Thread
from tracker.models.token import Token
from tracker.models.trial import Trial, TriedCase
from tracker.models.upload import Upload, UploadText

__all__ = [
    "Blob",
    "Blocker",
    "Build",
    "BulkChange",
    "Case",
    "DraftIssue",
    "Environment",
    "Errand",
    "Event",
    "Experiment",
    "HiddenValue",
    "InboxGroup",
    "InboxTest",
    "Issue",
    "Job",
    "Label",
    "Lease",
    "Notice",
    "Offer",
    "Outgoing",
    "Person",
    "Project",
    "Quota",
    "Report",
    "Reproducer",
    "Revision",
    "Run",
    "Runner",
    "SavedView",
    "SignInAttempt",
    "Standing",
    "Summary",
    "Sweep",
    "SweptTest",
    "Thread",
    "Token",
    "Trial",
    "TriedCase",
    "Upload",
    "UploadText",
]
