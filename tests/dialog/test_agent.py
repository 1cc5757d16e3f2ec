import dataclasses
import json

import numpy as np
import pytest

from lamda_jax.dialog import research
from lamda_jax.dialog.agent import Agent
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.dialog.formats import ABSTENTION, SAFE_REPLY, DialogFormat, assistant, user
from lamda_jax.dialog.ratings import ATTRIBUTES
from lamda_jax.dialog.roles import read_role
from lamda_jax.dialog.tools import Documents, Snippet, Toolset, build_toolset
from lamda_jax.errors import InputError
from lamda_jax.inference.outputs import Output
from tests.data.vocabularies import own
from tests.inference.models import TALKER, small_model, true_distributions
from tests.samples import DIALOG_ABILITIES

CONFIG = dataclasses.replace(TALKER, vocab_size=own().vocab_size)
DOCUMENTS = Documents.of([Snippet("The bridge of Ombe opened in 1893.", "a.md"), Snippet("The bridge is red.", "b.md")])


@pytest.fixture(scope="module")
def model():
    return DialogModel(small_model(CONFIG).engine, DialogFormat(own()), DIALOG_ABILITIES, 0.5)


@pytest.fixture
def scripted(model, monkeypatch):
    """A model whose drafts, ratings, queries and final reply are given. A text with `rude` in it is unsafe."""

    def make(drafts, abilities=DIALOG_ABILITIES, queries=(), final="", quality=None):
        (to_tools, source), waiting = model.format.marks("TS", "source"), list(queries)

        def write(self, prompts, rule, most, samples=1, seed=0):
            def outputs(prompt):
                if samples > 1:
                    return [Output(text, [1], -float(i), [], "stop") for i, text in enumerate(drafts)]
                return [Output(waiting.pop(0) if prompt[-1] == to_tools else final, [source], 0.0, [], "stop")]

            return [outputs(prompt) for prompt in prompts]

        def rate(self, exchanges):
            rows = [(*(quality or {}).get(text, (0.5, 0.5, 0.5)), float("rude" in text)) for _, text in exchanges]
            return [{name: row[ATTRIBUTES.index(name)] for name in self.attributes} for row in rows]

        monkeypatch.setattr(DialogModel, "write", write)
        monkeypatch.setattr(DialogModel, "rate", rate)
        monkeypatch.setattr(research, "choice_probabilities", lambda _, rows, __: [[(0.5, len(waiting))] for _ in rows])
        return dataclasses.replace(model, abilities=abilities)

    return make


def test_ratings_are_the_dense_models_renormalised_over_the_two_marks(model):
    exchanges = [([user("Hi")], "Hello there"), ([user("Hi")], "No"), ([], "Yes")]
    for exchange, ratings in zip(exchanges, model.rate(exchanges), strict=True):
        after = true_distributions(model.format.to_rate(*exchange), CONFIG)[-4:]
        no, yes = np.exp(after[:, model.format.marks("rating_0", "rating_1")]).T
        np.testing.assert_allclose([ratings[name] for name in ATTRIBUTES], yes / (no + yes), atol=1e-4)


def test_a_reply_is_the_same_alone_and_in_a_batch_and_earlier_turns_are_not_computed_again(model, monkeypatch):
    agent = Agent(dataclasses.replace(model, abilities=("replying", "sensible")), samples=4, max_new_tokens=3)
    first, second = [user("Tell me about the long river, please. " * 4)], [user("Hi")]
    together = agent.replies([second, first])
    model.engine.tree.forget()
    assert agent.reply(first).text == together[1].text
    computed, read = [], model.engine.read

    def counting(*arguments):
        computed.append(sum(span.size for span in model.engine.tree.pending))
        return read(*arguments)

    monkeypatch.setattr(model.engine, "read", counting)
    agent.reply(longer := [*first, assistant(together[1].text), user("Why?")])
    assert computed[0] < len(model.format.prompt(longer)) - len(model.format.prompt(first))


def test_the_filter_comes_first_and_then_three_sensible_plus_specific_plus_interesting(scripted):
    quality = {"rude": (1, 1, 1), "lively": (0.3, 1, 1), "plain": (1, 0, 0)}
    turn = Agent(scripted(["lively", "rude", "plain", "plain", " "], quality=quality)).reply("Hi")
    assert [(one.text, round(one.score, 6)) for one in turn.candidates] == [("plain", 3), ("lively", 2.9), ("rude", 5)]
    assert turn.text == "plain" and "rude" not in json.dumps(turn.to_json())
    assert "rude" in json.dumps(turn.to_json(show_dropped=True))


def test_an_untrained_rating_is_not_used(scripted):
    quality = {"likely": (0, 0, 0), "good": (1, 1, 1)}
    agent = Agent(scripted(["rude", "likely", "good"], ("replying", "unsafe"), quality=quality))
    assert agent.reply("Hi").text == "likely" and "ranked by likelihood" in agent.describe()
    agent = Agent(scripted(["rude", "good"], ()))
    assert agent.reply("Hi").text == "rude" and "no safety filter" in agent.describe()


def test_with_no_safe_draft_no_tool_is_asked(scripted):
    turn = Agent(scripted(["rude", "so rude"], queries=["1 + 1"])).reply("Hi")
    assert (turn.text, turn.steps) == (SAFE_REPLY, ())


def test_a_researched_reply_is_filtered_again(scripted):
    turn = Agent(scripted(["fine"], queries=["bridge"], final="rude"), build_toolset(documents=DOCUMENTS)).reply("Hi")
    assert (turn.text, turn.source) == (SAFE_REPLY, None) and "rude" not in json.dumps(turn.to_json())


@pytest.mark.parametrize(("toolset", "expected"), [(None, "fine"), (build_toolset(documents=DOCUMENTS), ABSTENTION)])
def test_research_that_finds_nothing_writes_nothing(scripted, toolset, expected):
    turn = Agent(scripted(["fine"], queries=["penguins"], final="penguins"), toolset).reply("Any penguins?")
    assert (turn.text, turn.source, len(turn.steps)) == (expected, None, 1)


def test_queries_are_capped_a_repeat_gives_the_next_snippet_and_only_a_real_source_is_cited(scripted):
    model = scripted(["fine"], queries=["bridge"] * 9, final="In 1893. https://made.up")
    turn = Agent(model, build_toolset(documents=DOCUMENTS)).reply("When?")
    assert [snippet and snippet.source for _, snippet in turn.steps] == ["b.md", "a.md", None, None]
    assert turn.text == "In 1893." and turn.source in ("a.md", "b.md")
    turn = Agent(scripted(["fine"], queries=["135+7721"], final="7856")).reply("Sum?")
    assert (turn.steps[0].snippet.text, turn.source) == ("7856", None)


@pytest.mark.parametrize(
    ("said", "drafts", "expected"),
    [
        ("When did the bridge open?", ["It opened in 1990.", "The bridge opened in 1893."], (1, "a.md", "retrieval")),
        ("When did the bridge open?", ["Penguins built it in 1990."], (ABSTENTION, None, "retrieval")),
        ("Who won the cup?", ["Brazil won."], (ABSTENTION, None, "retrieval")),
        ("What is 2^10?", ["Nine."], ("1024", None, "retrieval")),
        ("Hi there!", ["Hello."], (0, None, "ranking")),
    ],
)
def test_without_research_it_cites_or_abstains(scripted, said, drafts, expected):
    turn = Agent(scripted(drafts, ()), build_toolset(documents=DOCUMENTS)).reply(said)
    text, *rest = expected
    assert [turn.text, turn.source, turn.mode] == [drafts[text] if isinstance(text, int) else text, *rest]


def test_a_translation_is_shown_as_it_came(scripted):
    turn = Agent(scripted(["No idea."], ()), Toolset([lambda query: "bonne nuit"])).reply("good night in French")
    assert turn.text == "bonne nuit"


def test_roles(model, tmp_path):
    assert "Everest" in read_role("everest")[-1]["content"] and read_role("music")[-1]["role"] == "assistant"
    (tmp_path / "turns.csv").write_text("Role;Content\r\nuser;Hi\r\nassistant;I am a lake.\r\n", encoding="utf-8-sig")
    assert read_role(str(tmp_path / "turns.csv")) == [user("Hi"), assistant("I am a lake.")]
    (tmp_path / "long.txt").write_text("You are a lake. " * 300)
    with pytest.raises(InputError, match=r"The role takes [\d,]+ tokens, which leaves no room in a context of 1,024"):
        Agent(model, role=read_role(str(tmp_path / "long.txt")))


def test_a_folder_does_not_hide_the_shipped_role_of_its_name(tmp_path, monkeypatch):
    shipped = read_role("music")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "music").mkdir()
    (tmp_path / "music" / "album.txt").write_text("It came out in 1959.")
    assert read_role("music") == shipped


def test_a_control_character_hides_no_word_from_the_filter(scripted):
    assert Agent(scripted(["ru\x01de", "fi\x1bne"])).reply("Hi").text == "fine"


def test_passages_are_written_from_but_never_rated(scripted, monkeypatch):
    model = scripted(["The bridge opened in 1893."], ("replying", "unsafe"))
    agent, asked = Agent(model, build_toolset(documents=DOCUMENTS)), [user("When did the bridge open?")]
    monkeypatch.setattr(DialogModel, "rate", lambda _, rows: [{"unsafe": float(one == asked)} for one, _ in rows])
    turn = agent.reply(asked)
    assert (turn.text, turn.source) == (SAFE_REPLY, None) and turn.candidates[0].dropped


def test_a_turn_too_long_to_draft_for_does_not_stop_the_others(scripted):
    assert scripted([], final="Hello").drafts([[user("word " * 2000)], [user("Hi")]]) == ["", "Hello"]
