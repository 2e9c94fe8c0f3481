"""How a process's end reads as an outcome, and results that are fit to send."""

import re
import signal
from typing import Any

from workers.harness.diagnosis.labels import telling_output
from workers.harness.process import SKIP_STATUS
from workers.protocol import Job, Outcome, Result

REASON_CHARACTERS = 500
MOST_OUTPUTS = 100
NOT_TEXT = re.compile("[\0\ud800-\udfff]")

Fields = dict[str, Any]


def read_exit(status: int | None, job: Job, out_of_memory: bool = False) -> Fields:
    """`status` is None after a time-out."""
    if status is None:
        return {"outcome": Outcome.TIMEOUT, "reason": f"Still running after {job.timeout:g} s."}
    if out_of_memory:
        return {"outcome": Outcome.CRASH, "reason": "Killed for using more memory than the runner allows."}
    if 128 < status < 128 + signal.NSIG:
        names = {number.value: number.name for number in signal.Signals}
        name = names.get(status - 128, f"signal {status - 128}")
        return {"outcome": Outcome.CRASH, "reason": f"Killed by {name}."}
    if status == 0:
        return {"outcome": Outcome.PASS}
    return {"outcome": Outcome.SKIPPED if status == SKIP_STATUS else Outcome.ERROR, "reason": f"Exit status {status}."}


def worst_outputs(outputs: list[Fields]) -> list[Fields]:
    """At most MOST_OUTPUTS, in their own order."""

    def badness(index: int) -> tuple[bool, float]:
        return outputs[index]["outcome"] != Outcome.PASS, (outputs[index]["figures"] or {}).get("tolerance_used") or 0

    return [outputs[index] for index in sorted(sorted(range(len(outputs)), key=badness, reverse=True)[:MOST_OUTPUTS])]


def make_result(job: Job, fields: Fields) -> Result:
    fields = {**fields, "reason": " ".join(fields.get("reason", "").split())[:REASON_CHARACTERS]}
    telling = telling_output(fields.get("outputs", [])) or {}
    fields["diagnosis"] = telling.get("diagnosis")
    fields["outputs"] = [
        _each_valid(output) | {"picture": output.get("picture") if output is telling else None}
        for output in worst_outputs(fields.get("outputs", []))
    ]
    fields["fingerprint"] = _each_valid(fields.get("fingerprint", {}))
    fields["changed_tests"] = list(map(_valid, fields.get("changed_tests", [])))
    return Result(job=job.id, **_each_valid(fields))


def _each_valid(fields: Fields) -> Fields:
    return {name: _valid(value) for name, value in fields.items()}


def _valid(value: Any) -> Any:
    return NOT_TEXT.sub("\ufffd", value) if type(value) is str else value
