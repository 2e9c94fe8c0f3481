"""What a log says about how it was run: the seed, the GPU, and the command that repeats a failure."""

from tracker.reports.ledger import Ledger
from tracker.reports.rules import Hit, rule

CARD = (
    r"(?:GeForce |Tesla |Instinct |Radeon )?(?:(?:RTX|GTX|RX) A?\d{3,4}(?: (?:Ti|XTX|XT|SUPER))?"
    r"|MI\d{2,3}[AX]?|G?[ABHLTV]\d{1,3}[GS]?)\b"
)


@rule(
    "PRNG seed: ",
    "--randomly-seed=",
    "with a seed of ",
    "Random seed: ",
    "random seed: ",
    "ALLCLOSE_SEED=",
    after=r"(?P<seed>\d{1,18})\b",
    alarms=(),
)
def seed(hit: Hit, ledger: Ledger) -> None:
    ledger.seed = int(hit["seed"])
    if ledger.section.seed is None:
        ledger.section.seed = ledger.seed


@rule("gfx", after=r"(?:9[0-5][\da-c]|1[0-3]\d\d|80\d)\b", alarms=())
@rule("NVIDIA ", "AMD ", after=CARD, alarms=())
def gpu(hit: Hit, ledger: Ledger) -> None:
    # A list of targets says what was compiled for, not what ran.
    if not hit.word_before.endswith((";", ",", "arch=")) and not hit.line_after.startswith((";", ",gfx")):
        ledger.gpu = hit.text


@rule("run the following from the base repo dir: ", after="(?:E )?", alarms=())
def how_to_repeat(hit: Hit, ledger: Ledger) -> None:
    ledger.section.command = hit.line_after
