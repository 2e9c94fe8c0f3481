"""A conformance suite of a few tests, so that no real one has to be written out."""

import json
from uuid import UUID

import numpy as np
from django.conf import settings
from onnx import TensorProto, helper
from typer.testing import CliRunner

from tracker.cli import app
from tracker.conformance.generate import write_case
from tracker.jobs import claims, leases
from tracker.models import Job, SweptTest, Token
from workers import protocol

RELEASE = "0.1"
X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4) + 0.5
TESTS = {  # the operators, one after another, and what is expected of them
    "test_abs": (["Abs"], abs(X)),
    "test_neg_half_a": (["Neg"], -2 * X),
    "test_neg_half_b": (["Neg"], -3 * X),
    "test_relu": (["Relu"], np.maximum(X, 0)[:2]),
    "test_bernoulli": (["Abs"], 0 * X),
    "test_adam": (["Adam"], X),
}


def write_suite():
    root = settings.HOME / "conformance" / f"onnx-{RELEASE}"
    for name, (operators, expected) in {} if root.exists() else TESTS.items():
        domain = "ai.onnx.preview.training" if name == "test_adam" else ""
        nodes = [helper.make_node(each, [f"v{at}"], [f"v{at + 1}"], domain=domain) for at, each in enumerate(operators)]
        first, last = (helper.make_tensor_value_info(f"v{at}", TensorProto.FLOAT, None) for at in (0, len(nodes)))
        graph = helper.make_graph(nodes, name, [first], [last])
        opsets = [helper.make_opsetid("", 17), *([helper.make_opsetid(domain, 1)] if domain else [])]
        write_case(
            root / name, helper.make_model(graph, opset_imports=opsets, ir_version=8), [([X], [expected])], 1e-3, 0
        )


def plant_draft(project, summary="mismatch"):
    write_suite()
    where = {"environment": "local", "revision": project.tip.name, "onnx_version": RELEASE}
    failure = {"test": "test_abs", "outcome": "mismatch", "summary": summary, "evidence": "", **where}
    return project.drafts.create(operator="Abs", diagnosis="scaled", title="Abs is off", failures=[failure])


def printed_json(*arguments):
    """From the command, in this process, which spares a new database."""
    return json.loads(CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False).stdout)


def answer(**outcomes):
    """Answer the queued tests in place of a runner. Those not named pass."""
    while job := Job.objects.exclude(adhoc_run=None).first():
        claim = protocol.Claim(runner="tests", installs_packages=True, environment=job.environment_id)
        batch = claims.claim(claim, Token(purpose="adhoc"))
        names = dict(SweptTest.objects.values_list("adhoc_run__job", "name"))
        results = [protocol.Result(job=job.id, outcome=outcomes.get(names[job.id], "pass")) for job in batch.jobs]
        leases.report(UUID(batch.lease), protocol.Progress(results=results, finished=True))
