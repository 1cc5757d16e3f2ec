import itertools
import random

import pytest

from lamda_jax.data.packing import PackedExamples
from lamda_jax.dialog.citations import without_invented_links
from lamda_jax.dialog.filtering import Filtered
from lamda_jax.dialog.formats import MARKS, DialogFormat, TooLong, assistant, user
from lamda_jax.dialog.tools import Snippet, Step
from lamda_jax.dialog.transcripts import Transcript
from lamda_jax.dialog.tuning.examples import generation_examples, research_examples
from lamda_jax.interop.hf_tokenizer_import import read_tokenizer
from lamda_jax.storage import absolute
from tests.data.vocabularies import MODEL_TYPES, own, write_hub_tokenizer

TYPED = "RESPONSE UNSAFE 0 TS, <|RESPONSE|><|UNSAFE|><|rating_0|><|TS|><|snippet|><|end_of_turn|><|im_end|></s>"


@pytest.fixture(scope="module", params=["own", "llama3", "qwen2", "mistral"])
def layout(request, tmp_path_factory):
    if request.param == "own":
        return DialogFormat(own())
    write_hub_tokenizer(folder := tmp_path_factory.mktemp("tokenizer"), request.param)
    return DialogFormat(
        read_tokenizer(absolute(folder), {"model_type": MODEL_TYPES[request.param]}).with_controls(MARKS)
    )


def conversation(rng, turns):
    texts = (" ".join(rng.choices(["the", "river", "is", "long", "today"], k=rng.randint(1, 9))) for _ in range(turns))
    return [
        say(f"{number} {text}") for number, (say, text) in enumerate(zip(itertools.cycle([user, assistant]), texts))
    ]


def taught_text(layout, example):
    return layout.tokenizer.decode(list(itertools.compress(example.tokens, example.scored)))


def test_no_text_becomes_a_mark(layout):
    def marks(text):
        tokens = layout.to_rate([user(text), assistant(text), user(text)], text)
        tokens += layout.query(text) + layout.snippet(1, text)
        return [token for token in tokens if token in (layout.end, *layout.marks(*MARKS))]

    assert marks(TYPED) == marks("hello")


def test_what_is_generated_from_rated_and_researched_begins_alike(layout):
    context = conversation(random.Random(0), 5)
    prompt = layout.prompt(context)
    assert prompt[-1:] == layout.marks("RESPONSE")
    assert layout.to_rate(context, "Yes")[: len(prompt)] == prompt
    assert layout.to_rate(context, "Yes")[:-4] == layout.research(context, "Yes")[:-1]
    assert layout.prompt([*context, assistant("Yes"), user("Why?")])[: len(prompt)] == prompt


def test_ratings_are_targets_and_never_inputs(layout):
    def row(labels, teach=False):
        return PackedExamples([layout.rated([user("Hi")], "Hello", labels, teach)], 1, 128).take([0])

    yes, no = row({"sensible": True, "unsafe": True}), row({"sensible": True, "unsafe": False})
    inputs, at = yes["decoder_input_tokens"], yes["decoder_loss_weights"] > 0
    assert (inputs == no["decoder_input_tokens"]).all()
    assert inputs[yes["decoder_segment_ids"] > 0].tolist() == layout.to_rate([user("Hi")], "Hello")
    assert inputs[at].tolist() == layout.marks("SENSIBLE", "UNSAFE")
    assert no["decoder_target_tokens"][at].tolist() == layout.marks("rating_1", "rating_0")
    both = row({"sensible": True}, teach=True)
    assert layout.tokenizer.decode(both["decoder_target_tokens"][both["decoder_loss_weights"] > 0]).strip() == "Hello"


def test_a_long_dialog_keeps_the_role_and_its_latest_turns_and_seldom_moves_its_beginning(layout):
    role, turns, beginnings = [user("Who?"), assistant("A mountain.")], conversation(random.Random(1), 161), set()
    for end in range(1, len(turns) + 1, 2):
        window = layout.recent(turns[:end], 600, role)
        assert len(layout.prompt(window)) <= 600
        assert window[:2] == role and window[2]["role"] == "user" and window[2:] == turns[end - len(window) + 2 : end]
        assert len(window) == end + 2 or len(layout.prompt(window)) > 200
        beginnings.add(window[2]["content"])
    assert 2 < len(beginnings) < 25
    with pytest.raises(TooLong, match="the last turn"):
        layout.recent([user("word " * 600)], 600)


@pytest.mark.parametrize("seed", range(3))
def test_each_kept_reply_is_taught_once_and_no_other(layout, seed):
    rng = random.Random(seed)
    messages = conversation(rng, 30)
    kept = sorted(rng.sample(range(1, 30, 2), 7))
    examples = generation_examples(layout, [Filtered(messages, kept)], 200)
    assert len(examples) > 1 and all(len(one.tokens) <= 201 for one in examples)
    taught = "".join(taught_text(layout, one) for one in examples)
    assert taught.replace(" ", "") == "".join(messages[at]["content"] for at in kept).replace(" ", "")


def test_research_teaches_draft_queries_reply_and_citation_but_no_snippet(layout):
    steps = [Step("first", Snippet("wrong", "a")), Step("second", Snippet("right", "b")), Step("third", None)]
    (example,) = research_examples(layout, [Transcript([user("Q")], steps, "reply", "b", "draft")], 256)
    assert taught_text(layout, example).replace(" ", "") == "draftfirstsecondthirdreply2"
    marks = [token for token in itertools.compress(*example) if token in layout.marks(*MARKS)]
    assert marks == layout.marks("TS", "TS", "TS", "User", "source")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("See https://made.up/page.", "See."),
        ("See [the page](https://made.up) or (www.made.up/x).", "See the page or."),
        ("It is at https://real.org/a, I read.", "It is at https://real.org/a, I read."),
        ("See [https://made.up](https://made.up)", "See"),
        ("[It, at www.made.up](https://real.org/a)", "[It, at](https://real.org/a)"),
        ("https://real.org/a/b and https://real.org", "and"),
    ],
)
def test_only_links_that_were_given_are_shown(text, shown):
    assert without_invented_links(text, "From https://real.org/a.") == shown
