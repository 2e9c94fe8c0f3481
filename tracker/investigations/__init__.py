"""Work that finds or explains bugs with ad hoc runs, which are never evidence for closing an issue.

`sweeps` runs ONNX's conformance suite, `grouping` and `drafts` propose issues for what fails, and `exclusions` checks a
project's list of skipped tests against it. `experiments` looks for a cause.

`trials` checks the merge of an unmerged commit. `trial_runs` makes and judges its runs in the order that `trial_order`
gives, with what `trial_history` knows, and `trial_lines` reads what it found. `changes` compares two revisions;
its runs alone are evidence.
"""
