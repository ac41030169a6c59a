import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_shared.values import printable
from stepwell_workers.steps.model.field_stream import FieldStream

seeded = settings(derandomize=True, max_examples=300, deadline=None)
texts = st.text(
    st.sampled_from('ab"\\/{}[],: \n\x00é😀u') | st.characters(codec="utf-8"), max_size=12
)
values = st.recursive(
    st.none() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts | st.just("say"), inner),
    max_leaves=6,
)


def fed(field, pieces):
    stream = FieldStream(field)
    return [stream.feed(piece) for piece in pieces]


def split(text, data):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def test_text_comes_out_as_soon_as_it_is_known():
    pieces = ['{"n": 1, "sa', 'y": "He', "llo\\", "n\\ud83d", "\\ude00", '", "more": "no"}']
    assert fed("say", pieces) == ["", "He", "llo", "\n", "😀", ""]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"inner": {"say": "no"}, "list": ["say", "no"], "say": "yes"}', "yes"),
        ('{"a": "say", "b": "\\"say\\": \\"no\\"", "saying": "no"}', ""),
        ('{"say": null, "b": "no"}', ""),
        ('{"say": ["no"]}', ""),
        ('[{"say": "no"}]', ""),
        ('{"s\\u0061y": "yes", "say": "again"}', "yes"),
        ('```json\n{"say": "yes"}\n```', "yes"),
        ('{"say": "a\\ud83d b\\ude00\\ud83d\\ud83d\\ude00"}', "a? b??😀"),
        ('{"say": "good\\x bad"}', "good"),
    ],
)
def test_only_the_top_level_string_is_streamed(text, said):
    assert "".join(fed("say", [text])) == "".join(fed("say", text)) == said


@seeded
@given(st.dictionaries(texts, values, max_size=3), texts, texts, st.booleans(), st.data())
def test_any_object_split_anywhere_gives_its_field(others, field, said, escaped, data):
    members = data.draw(st.permutations(list((others | {field: said}).items())))
    text = json.dumps(dict(members), ensure_ascii=escaped, indent=data.draw(st.none() | st.just(1)))
    assert "".join(fed(field, split(text, data))) == said


@seeded
@given(st.lists(st.sampled_from([*'{}[]":,\\u\ud83d', '"say":"', "\\ud83d", "\\ude00"])), st.data())
def test_nonsense_never_raises_or_leaves_a_lone_surrogate(marks, data):
    text = '{"say":"' * data.draw(st.booleans()) + "".join(marks)
    said = "".join(fed("say", split(text, data)))
    assert printable(said) == said == fed("say", [text])[0]


def test_nothing_piles_up_however_long_or_deep_the_text():
    stream = FieldStream("say")
    for piece in ['{"', *["k" * 1000] * 1000, '":', "[" * 100_000, "]" * 100_000, ',"say":"']:
        stream.feed(piece)
        assert len(repr(vars(stream))) < 2000
    assert stream.feed("x" * 1_000_000) == "x" * 1_000_000
