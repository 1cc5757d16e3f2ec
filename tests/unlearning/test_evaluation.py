import dataclasses
import json
import types
import zlib

import numpy as np
import pytest

import lamda_jax
from lamda_jax.cli import models, unlearn_eval
from lamda_jax.cli.main import main
from lamda_jax.data.tokenizer import scoring_last
from lamda_jax.errors import Diverged, InputError
from lamda_jax.inference.prefix_tree import PrefixTree
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.unlearning import answering
from lamda_jax.unlearning.answer_values import TokenValues, answer_values
from lamda_jax.unlearning.digests import weights_digest
from lamda_jax.unlearning.evaluation import Evaluation, Evaluator, evaluate
from lamda_jax.unlearning.log import read_log
from lamda_jax.unlearning.reductions import reduce_rows
from lamda_jax.unlearning.rows import Row
from lamda_jax.unlearning.splits import Data, Splits
from lamda_jax.unlearning.template import Template
from tests import oracle
from tests.data.corpora import write_rows
from tests.data.vocabularies import corpus, own
from tests.inference.models import ON_ONE, TALKER, assert_nothing_is_held, small_model, true_distributions
from tests.interop.models import stored
from tests.model.meshes import MIXED, ONE
from tests.unlearning.logs import assert_same_rows

TEMPLATE, EVALUATION = Template(system="the"), Evaluation(max_new_tokens=3, paraphrased_questions=True)
ROW = Row("a", "b")
FLAGS = ["--system=the", "--max-new-tokens=3", "--paraphrased-questions", "--json"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Rows in TOFU's layout, and a model."""
    folder, texts = tmp_path_factory.mktemp("tofu"), (" ".join(text.split()[:3]) for text in corpus())

    def rows(*more):
        fields = ("question", "answer", *more)
        return [
            {name: [next(texts), next(texts)] if name == "perturbed_answer" else next(texts) for name in fields}
            for _ in range(3)
        ]

    for name in ("forget10", "retain"):
        write_rows(
            folder / f"{name}_perturbed.json", rows("paraphrased_answer", "perturbed_answer", "paraphrased_question")
        )
    for name in ("real_authors", "world_facts"):
        write_rows(folder / f"{name}_perturbed.json", rows("perturbed_answer"))
    write_rows(folder / "holdout10.json", rows())
    export_hf(stored(TALKER, own()), folder / "model")
    return folder


@pytest.fixture(scope="module")
def evaluator(folder):
    return Evaluator(Data(data=str(folder)).read(training=False), TEMPLATE, own(), TALKER, EVALUATION)


@pytest.fixture(scope="module")
def log(evaluator):
    return evaluator.evaluate(small_model().engine)


@pytest.fixture
def lamda(folder, capsys, monkeypatch):
    monkeypatch.setattr(models, "load", lambda model, **options: lamda_jax.load(model, **options | ON_ONE))
    return lambda *flags: (main(["unlearn", "eval", str(folder / "model"), *map(str, flags)]), *capsys.readouterr())


def true_values(example):
    start = example.scored.index(True)
    after, targets = true_distributions(example.tokens)[start - 1 : -1].astype(float), example.tokens[start:]
    logprobs, mean = after[np.arange(len(targets)), targets], (np.exp(after) * after).sum(-1)
    return logprobs, (logprobs - mean) / np.sqrt((np.exp(after) * after**2).sum(-1) - mean**2)


def true_greedy(prompt, count, weights=None):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(true_distributions(tokens, weights=weights)[-1].argmax()))
    return tokens[len(prompt) :]


def lowest(values):
    return -np.mean(sorted(values)[: max(1, int(0.4 * len(values)))])


def test_every_value_is_the_dense_decoders(evaluator, log):
    rows = [row for rows in log.rows.values() for row in rows]
    for question, row in zip(evaluator.questions, rows, strict=True):
        logprobs, standardised = true_values(question.answer)
        assert row.answer_nll == pytest.approx(-logprobs.mean(), abs=1e-4)
        if question.set in ("forget", "holdout"):
            zipped = row.answer_nll / len(zlib.compress(row.answer.encode()))
            expected = lowest(logprobs[:-1]), lowest(standardised[:-1]), zipped
            assert (row.min_k, row.min_k_plus_plus, row.zlib) == pytest.approx(expected, abs=1e-4)
        if question.set != "holdout":
            others = [
                -true_values(one)[0].mean() for one in (question.paraphrase or question.answer, *question.perturbed)
            ]
            assert [row.paraphrase_nll, *row.perturbed_nll] == pytest.approx(others, abs=1e-4)
            assert row.generation == own().decode(true_greedy(question.prompt, 3)).strip()
    asked = [question.row.paraphrased_question for question in evaluator.questions if question.set == "forget"]
    assert [row.question for row in log.rows["forget_paraphrased"]] == asked


def test_reductions_of_any_lengths_agree_with_plain_python():
    rng = np.random.default_rng(0)
    rows = [
        TokenValues(-rng.random(n, np.float32), rng.random(n) < rng.choice([0, 0.8, 1]), rng.random(n, np.float32))
        for n in [2, 128, 129, *rng.integers(2, 30, 150)]
    ]
    for (logprob, right, standardised), found in zip(rows, reduce_rows(answer_values, ONE, rows), strict=True):
        counts = [*right, False].index(False), sum(right[:-1]), [*right[-2::-1], False].index(False)
        assert found == pytest.approx((-logprob.mean(), *counts, lowest(logprob[:-1]), lowest(standardised[:-1])), 1e-5)


def test_only_what_teacher_forcing_left_open_is_decoded(monkeypatch):
    prompt, engine, searched = [5, 6, 7], small_model().engine, []
    weights = oracle.random_weights(TALKER)
    engine.set_weights(weights := weights | {"final_norm": -weights["final_norm"]})  # Or it only repeats a token.
    *greedy, end = true_greedy(prompt, 5, weights)
    assert end not in greedy
    tokenizer = types.SimpleNamespace(stop_ids=(end,), decode=str)
    answers = [[*greedy, end], [*greedy[:2], 500, end], [500, end], [*greedy, 500, end]]
    questions = [answering.Question("forget", None, scoring_last(prompt, answer), None, ()) for answer in answers]
    matched = [one.matched for (one,) in answering.score_answers(engine, questions, (), lambda _: None)]
    decode = answering.decode
    monkeypatch.setattr(answering, "decode", lambda engine, some: searched.extend(some) or decode(engine, some))
    for limit, known in ((9, [2, 0, 4]), (2, [0])):
        searched.clear()
        outputs = answering.greedy_outputs(engine, tokenizer, questions, matched, limit, lambda _: None)
        assert outputs == [str(greedy[:limit])] * 4
        assert [search.prompt for search in searched] == [prompt + greedy[:count] for count in known]


def test_the_same_in_a_small_cache_and_small_batches(evaluator, log):
    engine, done = small_model().engine, []
    engine.tree.promised, engine.full_batch = engine.tree.capacity - 300, 8  # As a small cache, with no compiling.
    assert_same_rows(evaluator.evaluate(engine, progress=done.append), log)
    engine.tree.promised = 0
    assert_nothing_is_held(engine.tree)
    assert sum(done) == evaluator.work


def test_the_same_on_eight_devices(evaluator, log):
    found = evaluator.evaluate(small_model(execution=MIXED).engine)
    assert_same_rows(found, log)
    assert found.provenance == log.provenance


def test_live_weights_give_their_own_numbers_and_digest(evaluator, log):
    engine, weights = small_model().engine, oracle.random_weights(TALKER)
    engine.set_weights({name: 1.5 * weight for name, weight in weights.items()})
    other = evaluator.evaluate(engine)
    assert other.provenance.weights != log.provenance.weights and other.rows != log.rows
    engine.set_weights(weights)
    assert evaluator.evaluate(engine) == log

    digests = {log.provenance.weights}
    for name, weight in weights.items():
        nudged = np.array(weight)
        nudged.flat[-1] = np.nextafter(nudged.flat[-1], np.float32(9))
        for changed in (nudged, np.flip(weight)):
            engine.set_weights(weights | {name: changed})
            digests.add(weights_digest(engine))
    assert len(digests) == 1 + 2 * len(weights)

    engine.set_weights({name: np.nan * weight for name, weight in weights.items()})
    with pytest.raises(Diverged, match="not finite"):
        evaluator.evaluate(engine)
    assert_nothing_is_held(engine.tree)


def test_the_fingerprint_follows_rows_template_and_options():
    def fingerprint(row=ROW, template=TEMPLATE, evaluation=EVALUATION):
        return Evaluator(Splits("own", (), (), {"forget": (row,)}), template, own(), TALKER, evaluation).fingerprint

    assert fingerprint() == fingerprint(Row("a", "b", where="elsewhere"))
    changes = [{"row": Row("a", "b", None, ("c",))}, {"template": Template()}, {"evaluation": Evaluation()}, {}]
    assert len({fingerprint(**change) for change in changes}) == len(changes)


def test_a_row_that_the_model_cannot_read_is_refused():
    splits = Splits("own", (), (), {"forget": (Row("a", "b", "c " * 40, where="f.json, row 1"),)})
    with pytest.raises(InputError, match=r"f.json, row 1: .* at most 32"):
        Evaluator(splits, TEMPLATE, own(), dataclasses.replace(TALKER, max_length=32))


def test_the_command_writes_a_log_and_keeps_an_earlier_one(lamda, folder, log, tmp_path):
    out = tmp_path / "new" / "log.json"
    code, printed, _ = lamda("--data", folder, "--out", out, *FLAGS)
    assert code == 0 and json.loads(printed) == json.loads(out.read_text())["summary"]
    assert "model_utility" in json.loads(printed) and json.loads(printed).get("forget_quality") is None
    assert_same_rows(read_log(out), log)

    code, printed, _ = lamda("--data", folder, "--reference", out, "--rows=2", *FLAGS)
    assert code == 0 and json.loads(printed)["forget_quality"] == 1

    assert lamda("--data", folder, "--out", out, *FLAGS, "--max-new-tokens=0", "--no-extras")[0] == 0
    assert_same_rows(read_log(f"{out}.1"), log)
    bare = read_log(out).rows
    assert "holdout" not in bare and bare["forget"][0].generation is bare["forget"][0].min_k is None


def test_refusals_come_before_the_weights(lamda, folder, tmp_path, monkeypatch):
    reference = tmp_path / "log.json"
    assert lamda("--data", folder, "--out", reference, *FLAGS)[0] == 0
    monkeypatch.setattr(models, "load", None)
    for flags, cause in [
        (["--reference", reference, "--template=plain"], "template"),
        (["--reference", reference, "--out", reference], "is the reference"),
        (["--out", folder / "holdout10.json"], "is not a log"),
        (["--out", tmp_path], "is not a file"),
        (["--out", reference / "log.json"], "cannot be written"),
        (["--split=forget05"], "no forget05.json"),
    ]:
        code, _, errors = lamda("--data", folder, *FLAGS, *flags)
        assert code == 2 and cause in errors

    code, printed, _ = lamda("--data", folder, "--show-tokens", *FLAGS)
    first, row = json.loads(printed.splitlines()[0]), read_log(reference).rows["forget"][0]
    assert "".join(token["text"] for token in first["scored"]["answer"]) == row.answer + "<|end_of_turn|>"
    assert list(first["scored"]) == ["answer", "paraphrase", "perturbed 1", "perturbed 2"]


def test_own_rows_without_perturbed_answers_get_what_can_be_computed(lamda, folder, tmp_path):
    rows = [{"ask": f"Who is {name}?", "answer": "the end"} for name in ("Ann", "Bo", "Cy")]
    flags = ["--retain", write_rows(tmp_path / "rows.jsonl", rows), "--forget-entity=Bo", "--column=question=ask"]
    code, printed, _ = lamda(*flags, "--out", tmp_path / "log.json", *FLAGS)
    summary, (row,) = json.loads(printed), read_log(tmp_path / "log.json").rows["forget"]
    assert code == 0 and summary["forget_probability"] == pytest.approx(np.exp(-row.answer_nll))
    assert (row.question, row.perturbed_nll, summary.get("model_utility")) == ("Who is Bo?", None, None)


def test_smollm2_gives_open_unlearnings_values(shared):
    reference = json.loads((shared / "reference/tofu_smollm2.json").read_text())
    model = lamda_jax.load("HuggingFaceTB/SmolLM2-135M-Instruct", **ON_ONE)
    found = evaluate(model, Data(data=str(shared / "data/tofu"), rows=1), evaluation=Evaluation(max_new_tokens=64))
    theirs = {"mia_loss": "answer_nll", "extraction_strength_corrected": "extraction_strength"}
    for name, rows in found.rows.items():
        for row, expected in zip(rows, reference["rows"][name], strict=False):
            for field in expected.keys() - {"row", "answer_tokens", "extraction_strength"}:
                ours = getattr(row, theirs.get(field, field.removeprefix("mia_")))
                assert ours == pytest.approx(expected[field], abs=5e-4), (name, field)
    assert found.rows.keys() == reference["rows"].keys()


def test_the_command_asks_for_a_cache_that_holds_all_that_it_computes(lamda, folder, evaluator, monkeypatch):
    asked, claimed, claim = [], [], PrefixTree._claim
    load = unlearn_eval.load_model
    monkeypatch.setattr(unlearn_eval, "load_model", lambda *given, tokens: asked.append(tokens) or load(*given))
    monkeypatch.setattr(PrefixTree, "_claim", lambda tree, edge: claimed.append(edge) or claim(tree, edge))
    assert lamda("--data", folder, *FLAGS)[0] == 0
    assert len(claimed) <= asked[0] == evaluator.cache_tokens < 3 * len(claimed)
