"""A runner masks the secrets of the environment that it serves. The tracker knows them all, the old ones too."""

from tracker.masking.known import known_secrets, mask_of
from tracker.masking.rewriting import Hide, masked
from tracker.scheduling.verdict import settle
from workers.protocol import Progress, Result


def masked_progress(progress: Progress) -> Progress:
    if not (progress.build or progress.results) or not (secrets := known_secrets()):
        return progress
    hide = mask_of(secrets).text
    build = progress.build and progress.build.model_copy(update={"log": hide(progress.build.log)})
    return progress.model_copy(update={"build": build, "results": [_result(each, hide) for each in progress.results]})


def _result(result: Result, hide: Hide) -> Result:
    hidden = _masked(result, hide)
    if hidden.log == result.log or result.exit_status is None:
        return hidden
    # A secret may be a word or a figure that the verdict is read from. Then it is read before the log is masked.
    before, after = (settle(each, expects=False)[0] for each in (result, hidden))
    is_same = all(getattr(before, name) == getattr(after, name) for name in ("outcome", "error_type", "figures"))
    return hidden if is_same else _masked(before, hide)


def _masked(result: Result, hide: Hide) -> Result:
    return Result.model_validate(masked(result.model_dump(), hide))
