"""Serves studies. It has the reference, and asks the runner for whatever needs the backend.

runner: {"path", "scratch", "rtol", "atol", "failure"}
child:  {"found": fields of Findings}, or {"trial"} once a bundle is at `scratch`, any number of times; then {"done"}
runner: {"result": fields of a Result}, after each trial
"""

import warnings
from functools import partial
from pathlib import Path

from workers.experiments.study import Fields, Study
from workers.harness.channel import Channel


def main() -> None:
    channel = Channel()
    warnings.simplefilter("ignore")
    for request in iter(channel.receive, None):
        run = partial(_run, channel, Path(request.pop("scratch")))
        for found in Study(**request, run=run).findings():
            channel.send(found=found)
        channel.send(done=True)


def _run(channel: Channel, scratch: Path, bundle: bytes) -> Fields:
    scratch.write_bytes(bundle)
    channel.send(trial=True)
    reply = channel.receive()
    if reply is None:
        raise SystemExit
    result: Fields = reply["result"]
    return result


if __name__ == "__main__":
    main()
