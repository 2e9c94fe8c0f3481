import json

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tracker.text import fit_for_json, to_json

texts = st.text(st.sampled_from("a\\u0é\0\ud800"), max_size=6)
plain_data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None)
@given(plain_data)
@example([{"diff": float("nan")}])
@example([{"diff": float("-inf")}])
@example({"\0": 1})
@example(["\ud800"])
@example(["NaN", r"\u0000"])
def test_the_quick_way_mends_the_same_things(data):
    assert json.dumps(fit_for_json(data), allow_nan=False) == json.dumps(to_json(data))
