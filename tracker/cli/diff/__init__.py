"""`diff`: compares a whole model with a reference on this machine, with no project and no database.

`request` holds what was asked, `comparison` does the work, and `summary` puts the result into words. `terminal`
prints those, `answer` gives the JSON, `report` writes the HTML file, and `reduced` completes a case for a bug report.
"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tracker.cli import environment_options as env
from tracker.cli import model_options
from tracker.cli.console import AsJson, plain, print_json

TIMEOUT = 3600
FAILS = 3  # the exit status under --exit-code

app = typer.Typer()


@app.command()
def diff(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file, or a folder of ONNX test data.")],
    against: model_options.Against = None,
    inputs: model_options.Inputs = None,
    shapes: model_options.Shapes = None,
    rtol: Annotated[float | None, typer.Option(metavar="R", help="By default 0.001.")] = None,
    atol: Annotated[float | None, typer.Option(metavar="A", help="By default, to suit each output.")] = None,
    min_cosine: model_options.MinCosine = None,
    min_snr: model_options.MinSnr = None,
    tolerances: model_options.Tolerances = None,
    mask: model_options.Mask = None,
    backend: env.Backend = None,
    revision: Annotated[
        str | None, typer.Option(metavar="REV", help="This release of the backend, from PyPI, such as 1.29.0.")
    ] = None,
    device: env.Device = None,
    python: env.Python = None,
    options: env.Options = None,
    packages: env.Packages = None,
    variables: env.Variables = None,
    secrets: env.Secrets = None,
    paths: env.Paths = None,
    sandbox: env.Sandbox = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="For one run; by default an hour.")] = None,
    layers: Annotated[bool, typer.Option(help="Compare layer by layer, and not only the outputs.")] = True,
    reduce: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the smallest model that still fails to this new folder.")
    ] = None,
    report: Annotated[
        str | None, typer.Option(metavar="FILE", help="By default MODEL-diff.html, in this folder. '' writes none.")
    ] = None,
    exit_code: Annotated[bool, typer.Option("--exit-code", help=f"Exit with {FAILS} unless the model passes.")] = False,
    as_json: AsJson = False,
) -> None:
    """Compare a model with a reference, and name the layer that goes wrong. Needs no project.

    \b
    allclose diff model.onnx --against unoptimized
    allclose diff model_fp16.onnx --against model.onnx --inputs inputs.npz --min-cosine 0.999
    allclose diff model.onnx --backend openvino --against backend:onnxruntime --reduce bug
    """
    from tracker.base.criteria import parse_criteria
    from tracker.base.model_setup import CHOICES, parse_against, parse_shapes
    from tracker.cli.diff.reduced import check_folder
    from tracker.cli.diff.report import choose_path, write_report
    from tracker.cli.diff.request import Request, environment_of, pinned_release

    if against is None:
        raise typer.BadParameter(f"say what to compare with. Give {CHOICES}.", param_hint="--against")
    if reduce and not layers:
        raise typer.BadParameter("it needs the layers, so leave out --no-layers.", param_hint="--reduce")
    if timeout is not None and not 0 < timeout <= 100 * TIMEOUT:
        raise typer.BadParameter("it must be more than 0, and at most 100 hours.", param_hint="--timeout")
    if packages and not revision:
        revision, packages = pinned_release(backend, packages)
    settings = env.environment_settings(
        backend=backend,
        device=device,
        python=python,
        options=options,
        variables=variables,
        secrets=secrets,
        paths=paths,
        packages=packages,
        sandbox=sandbox,
    )
    request = Request(
        model,
        *parse_against(against),
        inputs=inputs or [],
        shapes=parse_shapes(shapes),
        rtol=rtol,
        atol=atol,
        criteria=parse_criteria(rtol, atol, min_cosine, min_snr, tolerances, mask),
        environment=environment_of(settings),
        revision=revision,
        timeout=timeout or TIMEOUT,
        layers=layers,
        reduce=reduce and check_folder(reduce),
        report=choose_path(report, model),
        case_flags={
            "--against": against,
            "--inputs": inputs,
            "--shape": shapes,
            "--rtol": rtol,
            "--atol": atol,
            "--min-cosine": min_cosine,
            "--min-snr": min_snr,
            "--tolerance": tolerances,
            "--mask": mask,
            "--timeout": timeout,
        },
        environment_flags={
            "--backend": backend,
            "--device": device,
            "--python": python,
            "--option": options,
            "--with": packages,
            "--set": variables,
            "--secret": [secret.partition("=")[0] for secret in secrets or ()],
            "--allow-path": paths,
            "--sandbox": sandbox,
        },
    )

    # These import onnx, which takes a second, so a mistake on the command line is named first.
    from tracker.cli.diff import answer, terminal
    from tracker.cli.diff.comparison import compare

    with terminal.showing_progress() as progress:
        comparison = compare(request, progress)
        if request.report:
            try:
                write_report(comparison, request.report)
                comparison.report = request.report
            except OSError as error:
                print(plain(f"allclose: Cannot write {request.report}: {error.strerror}."), file=sys.stderr)
    if as_json:
        print_json(answer.as_json(comparison))
    else:
        terminal.show(comparison)
    if exit_code and not comparison.passes:
        raise typer.Exit(FAILS)
