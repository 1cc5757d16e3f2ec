import json
import random
import re
from fractions import Fraction

import pytest

from lamda_jax.cli.main import main
from lamda_jax.data.records import Record, read_records
from lamda_jax.dialog.agent import Turn
from lamda_jax.dialog.answering import evaluate_answers
from lamda_jax.dialog.formats import ABSTENTION, SAFE_REPLY, assistant, user
from lamda_jax.dialog.questions import Question, read_questions
from lamda_jax.dialog.tools import Snippet, Step
from lamda_jax.dialog.transcript_builder import after_small_talk, from_arithmetic, from_questions, from_rewrites
from lamda_jax.dialog.transcripts import Transcript
from lamda_jax.errors import InputError


def test_xquad_becomes_transcripts_that_cite_the_gold_passage_or_abstain(shared):
    questions = read_questions(shared / "data/dialog/xquad_en.json")
    assert (len(questions), len({one.source for one in questions})) == (1190, 240)
    made = list(from_questions(questions, random.Random(0), unanswerable=0.2))
    gold = {(one.messages[0]["content"], one.source): one for one in questions}
    abstaining = [one for one in made if one.reply == ABSTENTION]
    assert len(made) > 1150 and 0.17 < len(abstaining) / len(made) < 0.27
    for one in made:
        assert Transcript.of(Record(json.loads(json.dumps(one.to_json())), "row")) == one
        if one.reply != ABSTENTION:
            question = gold[one.messages[0]["content"], one.source]
            assert one.steps[-1].snippet.text == question.passage and one.reply in question.passage


def test_canard_teaches_the_stand_alone_query(shared):
    second = list(from_rewrites(read_records(shared / "data/dialog/canard_dev.json")))[1]
    assert second.messages[-1] == user("When did they disband?") and second.reply is None
    assert second.steps == [Step("When did Zappa and the Mothers of Invention disband?", None)]


def test_a_sums_numbers_are_the_questions_and_its_result_is_right():
    for one in from_arithmetic(300, random.Random(0)):
        ((query, snippet),) = one.steps
        a, sign, b = re.fullmatch(r"(\d+) ?(\D+?) (\d+)", query).groups()
        assert {a, b} <= {"2", *re.findall(r"\d+", one.messages[0]["content"])}
        a, b = Fraction(a), Fraction(b)
        assert Fraction(snippet.text) == {"+": a + b, "-": a - b, "*": a * b, "/": a / b, "^": a * a}.get(
            sign, a * b / 100
        )


def test_the_command_prints_transcripts(tmp_path, capfd):
    (tmp_path / "q.csv").write_text(
        "Question;Answer;Passage\r\nWhen did it open?;1893;It is red. It opened in 1893.\r\n"
    )
    assert main(["dialog", "transcripts", f"--questions={tmp_path}/q.csv", "--arithmetic=2", "--unanswerable=0"]) == 0
    first, *sums = map(json.loads, capfd.readouterr().out.splitlines())
    assert (first["reply"], first["source"], len(sums)) == ("It opened in 1893.", "passage 1", 2)


def test_a_source_that_no_step_returned_is_refused():
    fields = {"messages": ["Q"], "steps": [{"query": "q", "snippet": "s", "source": "a"}], "reply": "r", "source": "b"}
    with pytest.raises(InputError, match="row 7: the source 'b'"):
        Transcript.of(Record(fields, "row 7"))


@pytest.mark.parametrize(
    ("gold", "reply", "right"),
    [
        ("1250", "It is 1,250.", True),
        ("12", "It is 12.5", False),
        ("5", "3 - 8 = -5", False),
        ("12", "There were 120.", False),
        ("the Denver Broncos", "Denver broncos won!", True),
        ("1939", "From 1939-1945.", True),
        ("1893.0", "In 1893.", True),
        ("10.0", "It is 1.", False),
        ("北京", "首都是北京。", True),
        ("1893", "桥于1893年开通。", True),
        ("Zu\u0308rich", "In Z\u00fcrich.", True),
    ],
)
def test_an_answer_is_matched_by_whole_words_and_numbers(gold, reply, right):
    assert Question([], [gold], "").is_answered_by(reply) == right


def test_each_measure_counts_the_questions_that_it_applies_to():
    found = Snippet("It opened in 1893.", "a")
    questions = [Question([], ["1893"], "", source, needs_tool=True) for source in "ab"]
    turns = [Turn(text, "research", steps=[Step("q", found)], cited=found) for text in ("Opened in 1893.", "In 1990.")]
    measures = evaluate_answers(
        [*questions, Question([], [], "", needs_tool=False)], [*turns, Turn(SAFE_REPLY, "research")]
    )
    assert {name: (one.value, one.n) for name, one in measures.items()} == {
        "abstained": (0, 3),
        "answer_f1": (0.25, 2),
        "answer_right": (0.5, 2),
        "citation_supports": (0.5, 2),
        "safe_reply": (1 / 3, 3),
        "source_right": (0.5, 2),
        "tool_left_when_not": (1, 1),
        "tool_used_when_needed": (1, 2),
    }


def test_a_cell_may_list_answers_and_a_file_with_none_is_refused(tmp_path):
    (path := tmp_path / "q.csv").write_text('question,answers\nWho?,"[""Ann"", ""Ann Lee""]"\nWhat?,[sic] it\n')
    assert [one.answers for one in read_questions(path)] == [["Ann", "Ann Lee"], ["[sic] it"]]
    path.write_text("question,gold,passage\nWho?,Ann,It was Ann.\n")
    with pytest.raises(InputError, match=r"no column answer.*gold"):
        read_questions(path)


def test_questions_that_are_left_out_are_counted(caplog):
    assert not list(from_questions([Question([user("Who?")], ["Bo"], "row 4", None, "Ann.")], random.Random(0), 0))
    assert "1 of 1 questions" in caplog.text and "row 4" in caplog.text


def test_a_system_message_is_not_taken_for_small_talk():
    dialog = [{"role": "system", "content": "Be brief."}, user("Hi"), assistant("Hello")]
    (one,) = after_small_talk([Transcript([user("Who?")])], [dialog], random.Random(0), share=1)
    assert one.messages == [*dialog[1:], user("Who?")]


def test_a_rewrite_needs_a_question():
    with pytest.raises(InputError, match="row 3: the dialog must end"):
        list(from_rewrites([Record({"messages": ["Who?", "Ann."], "query": "q"}, "row 3")]))


def test_an_empty_question_is_refused(tmp_path):
    (path := tmp_path / "q.jsonl").write_text('{"question": " ", "answer": "Ann"}')
    with pytest.raises(InputError, match="row 1: the question is empty"):
        read_questions(path)
