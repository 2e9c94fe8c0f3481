"""The database's tables, a file for each family.

A project has issues, an issue has cases, and a case has a run for each job that a runner has done for it.
"""

from tracker.models.bisections import Bisection
from tracker.models.blobs import Blob
from tracker.models.building import LiveBuild
from tracker.models.cases import Attachment, Case, CaseStatus, Reproducer
from tracker.models.changes import Comparison, Offshoot
from tracker.models.integrations import BulkImport, Notice, Outgoing, PullList, PullRequest, Quota, Thread
from tracker.models.investigations import DraftIssue, Experiment, Sweep, SweptTest, Trial, TriedCase
from tracker.models.issues import Blocker, BulkChange, Event, Issue, Label, Report, Summary
from tracker.models.jobs import AdhocRun, Job, Lease, Offer, Problem, Runner
from tracker.models.merges import Merge
from tracker.models.people import Person, SavedView, SignInAttempt, Token
from tracker.models.projects import Build, Environment, Following, HiddenValue, Project, Revision, Tag
from tracker.models.runs import Run
from tracker.models.uploads import InboxGroup, InboxTest, UnmergedResult, Upload, UploadText
