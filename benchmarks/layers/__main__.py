"""Plants 40 single-node faults in MiniLM, in float32 and under float16 noise, and sees which node each tool blames.

    python -m benchmarks.layers MODEL [--polygraphy PROGRAM] [--every N] [--race-every N]

MODEL is onnx/model.onnx of Xenova/all-MiniLM-L6-v2. PROGRAM lies in a virtual environment that also has onnxruntime
and onnx-graphsurgeon. It passes when Allclose names 95% of the nodes, and none in the clean float16 model.
"""

import argparse
import os
import statistics
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks.layers import tools
from benchmarks.layers.faults import FAULTS, plant

SENTENCES = [  # as the model's tokenizer gives them
    [101, 1996, 4248, 2829, 4419, 14523, 2058, 1996, 13971, 3899, 1012, 102],
    [101, 2026, 2944, 2003, 3308, 1999, 2431, 11718, 2144, 1996, 2197, 2713, 1997, 1996, 2448, 7292, 1012, 102],
    [101, 7592, 2088, 1012, 102],
    [101, 15973, 12883, 5342, 1999, 19660, 16293, 2015, 1012, 102],
]


def save_inputs(path):
    ids = np.array([sentence + [0] * (18 - len(sentence)) for sentence in SENTENCES])
    np.savez(path, input_ids=ids, attention_mask=(ids > 0).astype(np.int64), token_type_ids=np.zeros_like(ids))


def precisions(path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return {"float32": onnx.load(path), "float16": convert_float_to_float16(onnx.load(path), keep_io_types=True)}


def ask(tool, model, reduce):
    with TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        return tool(Path(folder), path, reduce=reduce)


def row(tool, precision, answers, clean):
    sizes = [answer.nodes for answer, _ in answers if answer.nodes]
    small = f"{sum(size <= 5 for size in sizes)} of {len(sizes)}, median {statistics.median(sizes):g}" if sizes else ""
    right = f"{sum(is_right for _, is_right in answers)} of {len(answers)}"
    return f"| {tool} | {precision} | {right} | {clean.blamed or 'none'} | {small} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--polygraphy", type=Path)
    parser.add_argument("--every", type=int, default=1, help="plant only every Nth fault")
    parser.add_argument("--race-every", type=int, default=10, help="Polygraphy reduces every Nth, as it takes minutes")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    reference, rows, races, passed = options.model.resolve(), [], defaultdict(list), True
    with TemporaryDirectory() as folder:
        save_inputs(arrays := Path(folder, "inputs.npz"))
        if options.polygraphy:
            tools.save_for_polygraphy(options.polygraphy, arrays, arrays.with_suffix(".json"))
        for precision, model in precisions(reference).items():
            rivals = {"Allclose": partial(tools.allclose, reference=reference, inputs=arrays)}
            if options.polygraphy:
                given = {"reference": reference, "inputs": arrays.with_suffix(".json")}
                rivals["Polygraphy"] = partial(tools.polygraphy, options.polygraphy, precision, **given)
            answers = defaultdict(list)
            for number, (fault, place) in enumerate(list(FAULTS.items())[:: options.every]):
                faulty, culprits = plant(model, *place)
                is_race = number % options.race_every == 0
                for name, tool in rivals.items():
                    answer = ask(tool, faulty, reduce=is_race or name == "Allclose")
                    answers[name].append((answer, answer.blamed in culprits))
                    races[name] += [answer.seconds] * is_race
                    verdict = "right" if answer.blamed in culprits else f"WRONG ({answer.blamed})"
                    print(
                        f"{precision}, {fault}: {name} {verdict}, {answer.nodes} nodes, {answer.seconds:.1f} s",
                        flush=True,
                    )
            clean = {name: ask(tool, model, reduce=False) for name, tool in rivals.items()}
            rows += [row(name, precision, answers[name], clean[name]) for name in rivals]
            passed &= (
                statistics.mean(right for _, right in answers["Allclose"]) >= 0.95 and not clean["Allclose"].blamed
            )
    print(
        "| Tool | Model | Right node | Blamed in the clean model | Reduced to at most 5 nodes |",
        "|---" * 5 + "|",
        *rows,
        sep="\n",
    )
    if options.polygraphy:
        ours, theirs = (statistics.mean(races[name]) for name in ("Allclose", "Polygraphy"))
        print(f"To name and reduce: {ours:.1f} s against {theirs:.1f} s, or {theirs / ours:.1f} times as fast.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
