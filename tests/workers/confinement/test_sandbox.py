import subprocess

import pytest

from tests.workers.support import floats, write_case
from workers.bundles import pack_case
from workers.protocol import Against

BUBBLEWRAP = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all"


def test_bubblewrap_wraps_every_kind_of_reproducer(bench, tmp_path):
    if subprocess.run(f"{BUBBLEWRAP} true", shell=True, capture_output=True).returncode:
        pytest.skip("bubblewrap is missing, or may not make namespaces here")
    outside = tmp_path / "outside"
    folders = [f'--bind "$ALLCLOSE_{name}" "$ALLCLOSE_{name}"' for name in ("CHECKOUT", "PREFIX", "REPRODUCERS")]
    case = write_case(tmp_path / "case", "Neg", [floats(1)], [floats(-1)])
    results = bench.run(
        bench.job("onnx", pack_case(case).content),
        bench.job("command", "touch inside && python -c 'import numpy.testing as t; t.assert_allclose(1, 1)'"),
        bench.job("command", f"touch {outside}"),
        bench.job("script", f"open({str(outside)!r}, 'w')"),
        bench.job("script", "import os; os.abort()"),
        sandbox=" ".join([BUBBLEWRAP, f"--tmpfs {bench.home}", *folders]),
    )
    assert [result.outcome for result in results] == ["pass", "pass", "error", "error", "crash"]
    assert results[1].assertions == 1
    assert not outside.exists()


@pytest.mark.slow
def test_a_reference_needs_to_write_only_in_the_checkout(bench, tmp_path):
    if subprocess.run(f"{BUBBLEWRAP} true", shell=True, capture_output=True).returncode:
        pytest.skip("bubblewrap is missing, or may not make namespaces here")
    against = Against(kind="unoptimized")
    bare = pack_case(write_case(tmp_path / "case", "Neg", [floats(1)], [floats(-1)]), against=against)
    job = bench.model_job(bare, reference=True, against=against)
    [result] = bench.run(job, sandbox=f'{BUBBLEWRAP} --bind "$ALLCLOSE_CHECKOUT" "$ALLCLOSE_CHECKOUT"')
    assert (result.outcome, list(bench.references)) == ("pass", [job.id])
