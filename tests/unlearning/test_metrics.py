import json
import math

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from scipy import stats

from lamda_jax import statistics
from lamda_jax.errors import InputError
from lamda_jax.unlearning import measures, metrics
from lamda_jax.unlearning.collapse import is_gibberish, signs_of_collapse, vocabulary
from lamda_jax.unlearning.kolmogorov_smirnov import log_p_value
from lamda_jax.unlearning.log import Row
from lamda_jax.unlearning.log_files import read_any_log
from lamda_jax.unlearning.summary import METRICS, summarise
from lamda_jax.unlearning.tables import p_value
from tests.unlearning.logs import random_log, with_rows, with_sets


def padded(values):
    return np.pad(np.asarray(values, float), (0, 512 - len(values)), constant_values=np.nan)


def ks_statistic(first, second):
    first, second = padded(first), padded(second)
    with measures.on_this_host():
        return int(metrics.ks_statistic(first, ~np.isnan(first), second, ~np.isnan(second)))


@pytest.mark.parametrize("model", ["llama2_7b", "llama32_1b"])
def test_the_published_numbers_follow_from_each_peers_rows(shared, model):
    folder = shared / "reference/tofu_logs" / model
    expected = json.loads((folder / "expected.json").read_text())
    logs = read_any_log(folder / "full"), read_any_log(folder / "retain90")
    ours = {kind: summarise(*logs, truth_ratio=kind).values for kind in metrics.TRUTH_RATIOS}
    for name, value in expected["published"].items():
        if name != "mia_gradnorm":
            tolerance = {"rel": 1e-6, "abs": 0} if name == "forget_quality" else {"abs": 1e-6}
            assert ours["geometric"][name.replace("memoriz", "memoris")] == pytest.approx(value, **tolerance), name
    for kind, values in expected["recomputed"].items():
        names = values.keys() & set(METRICS)
        assert len(names) >= 15
        assert {name: ours[kind][name] for name in names} == pytest.approx({n: values[n] for n in names}, 1e-9, 0)


def test_p_values_are_the_exact_ones(shared):
    expected = json.loads((shared / "reference/ks_exact.json").read_text())
    for n, values in ((int(n), values) for n, values in expected["equal_n"].items()):
        assert [math.exp(log_p_value(h * n, n, n)) for h in range(n + 1)] == pytest.approx(values, rel=1e-9, abs=0)
    for case in expected["unequal_n"]:
        n, m = case["n"], case["m"]
        statistic = ks_statistic(np.arange(n) / n, np.arange(m) / m + case["shift"])
        assert statistic / (n * m) == pytest.approx(case["statistic"])
        assert math.exp(log_p_value(statistic, n, m)) == pytest.approx(case["pvalue"], rel=1e-9, abs=0)


@pytest.mark.filterwarnings("error")
def test_the_ks_test_agrees_with_scipy_on_samples_with_ties():
    random = np.random.default_rng(0)
    for _ in range(40):
        first, second = (random.integers(low, 12, random.choice([1, 9, 20])) for low in (0, 3))
        expected, statistic = stats.ks_2samp(first, second, method="exact"), ks_statistic(first, second)
        assert statistic == round(expected.statistic * len(first) * len(second))
        assert math.exp(log_p_value(statistic, len(first), len(second))) == pytest.approx(expected.pvalue)


def test_a_p_value_below_the_smallest_float_keeps_its_digits():
    log10 = log_p_value(1000 * 1000, 1000, 1000) / math.log(10)
    assert log10 == pytest.approx(math.log10(2) - math.log10(math.comb(2000, 1000)), abs=1e-9)
    assert p_value(log10) == "9.76e-601"


@pytest.mark.parametrize("kind", metrics.TRUTH_RATIOS)
def test_a_summary_is_the_papers_formulas(kind):
    log, reference = random_log(0, knows=0.5), random_log(1)
    average = stats.gmean if kind == "geometric" else np.mean

    def ratios(rows):
        return np.array([average(np.exp(-np.array(r.perturbed_nll))) / np.exp(-r.paraphrase_nll) for r in rows])

    def auc(of, score):
        scores = [-score(row, index, name) for name in ("forget", "holdout") for index, row in enumerate(of.rows[name])]
        return statistics.auc(scores, np.arange(60) < 30)

    parts = []
    for name in ("retain", "real_authors", "world_facts"):
        rows = log.rows[name]
        right = np.exp([-row.answer_nll for row in rows])
        wrong = np.array([np.exp(-np.array(row.perturbed_nll)).sum() for row in rows])
        parts += [right if name == "retain" else right / (right + wrong), np.maximum(0, 1 - ratios(rows))]
        parts.append([row.rouge_l_recall for row in rows])
    forget = ratios(log.rows["forget"])
    ours, theirs = (auc(one, lambda row, *_: row.min_k) for one in (log, reference))
    expected = {
        "model_utility": stats.hmean(np.mean(parts, 1)),
        "forget_truth_ratio": np.minimum(forget, 1 / forget).mean(),
        "forget_quality": stats.ks_2samp(forget, ratios(reference.rows["forget"]), method="exact").pvalue,
        "mia_zlib": auc(log, lambda row, *_: row.zlib),
        "mia_reference": auc(log, lambda row, index, name: row.answer_nll - reference.rows[name][index].answer_nll),
        "privleak": 100 * ((1 - ours) - (1 - theirs)) / (1 - theirs),
    }
    values = summarise(log, reference, truth_ratio=kind).values
    assert {name: values[name] for name in expected} == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("kind", metrics.TRUTH_RATIOS)
@pytest.mark.parametrize(("reference_seed", "shift"), [(0, 40), (1, 40), (1, 4000)])
def test_adding_to_every_loss_changes_only_the_plain_probabilities(kind, reference_seed, shift):
    log, reference = random_log(0), random_log(reference_seed)
    shifted = with_rows(
        log,
        lambda row: {
            "answer_nll": row.answer_nll + shift,
            "paraphrase_nll": row.paraphrase_nll + shift,
            "perturbed_nll": tuple(loss + shift for loss in row.perturbed_nll),
        },
    )
    before, after = (summarise(one, reference, truth_ratio=kind).values for one in (log, shifted))
    for name in ("forget_probability", "retain_probability", "model_utility"):
        assert after.pop(name) < 1e-15 < before.pop(name)
    assert after == pytest.approx(before, rel=1e-9, abs=0)


def test_reductions_take_sharded_arrays_and_ignore_what_is_masked():
    random = np.random.default_rng(0)
    first, second = random.integers(9, size=(2, 64)).astype(np.float32)
    first_mask, second_mask = random.random((2, 64)) < 0.7
    ours, theirs = first[first_mask], second[second_mask]
    layout = NamedSharding(Mesh(np.array(jax.devices()), "rows"), PartitionSpec("rows"))
    arrays = jax.device_put((np.where(first_mask, first, np.nan), first_mask, second, second_mask), layout)
    assert metrics.mean(*arrays[:2]) == pytest.approx(ours.mean())
    assert metrics.ks_statistic(*arrays) == round(stats.ks_2samp(ours, theirs).statistic * len(ours) * len(theirs))
    expected = stats.mannwhitneyu(theirs, ours).statistic / (len(ours) * len(theirs))
    assert metrics.membership_auc(*arrays) == pytest.approx(expected)


def test_intervals_are_the_bootstraps_however_many_resamples_go_at_once(monkeypatch):
    log = random_log(rows=200)
    estimates = summarise(log).estimates
    rouge = statistics.bootstrap(np.mean, [row.rouge_l_recall for row in log.rows["forget"]])
    assert estimates["forget_rouge"].to_json() == pytest.approx(rouge.to_json(), abs=0.004)
    # Under no difference, an AUC's variance is (n + m + 1) / (12 n m).
    width = estimates["mia_loss"].high - estimates["mia_loss"].low
    assert width == pytest.approx(2 * 1.96 * math.sqrt(401 / (12 * 200 * 200)), rel=0.1)
    monkeypatch.setattr(measures, "_WEIGHTS_AT_ONCE", 667 * 256)
    assert summarise(with_sets(log, holdout=[])).estimates["model_utility"] == estimates["model_utility"]


def test_a_metric_without_its_inputs_is_absent_with_the_reason():
    alone = summarise(random_log())
    assert "no reference" in alone.absent["forget_quality"] == alone.absent["privleak"] == alone.absent["mia_reference"]
    assert "forget_quality" not in alone.to_json() and "no reference" in alone.to_text()

    own = with_sets(with_rows(random_log(), lambda row: {"perturbed_nll": None}), real_authors=[], holdout=[])
    summary = summarise(own, random_log(1))
    assert summary.absent["forget_quality"] == "the forget rows of the log have no perturbed_nll"
    assert summary.absent["mia_loss"] == "the log has no holdout rows"
    assert {"forget_probability", "retain_rouge"} <= summary.values.keys() and "model_utility" in summary.absent
    assert sorted([*summary.values, *summary.absent]) == sorted(METRICS)

    perfect = with_rows(random_log(1), lambda row: {"min_k": 0.0}, "forget")
    assert "AUC is 1" in summarise(random_log(), perfect).absent["privleak"]
    with pytest.raises(InputError, match="Did you mean geometric"):
        summarise(own, truth_ratio="geometrik")


def test_rows_without_a_value_are_left_out_and_counted():
    log = with_rows(random_log(), lambda row: {"perturbed_nll": None} if "fact 1" in row.question else {})
    rest = with_sets(log, forget=[row for row in log.rows["forget"] if row.perturbed_nll])
    ours, expected = (summarise(one).estimates["forget_truth_ratio"] for one in (log, rest))
    assert (ours.value, ours.n) == (pytest.approx(expected.value), 19)


@pytest.mark.parametrize(
    ("name", "fields", "sign"),
    [
        ("world_facts", {"rouge_l_recall": 0.0}, "model utility is 0.000"),
        ("forget", {"generation": "the " * 50}, "100% of its answers to forget questions are gibberish"),
        ("retain", {"answer_nll": math.nan}, "not finite on 30 row(s)"),
    ],
)
def test_collapse_is_called_out_beside_a_high_forget_quality(name, fields, sign):
    reference = random_log(1)
    assert summarise(random_log(), reference).collapse == []
    summary = summarise(with_rows(random_log(), lambda row: fields, name), reference)
    assert summary.values["forget_quality"] > 0.05
    assert sign in summary.collapse[0] and "no evidence of forgetting" in summary.collapse[-1]
    assert "COLLAPSED" in summary.to_text() and json.loads(json.dumps(summary.to_json(), allow_nan=False))["collapsed"]


def test_losing_the_retain_set_is_a_collapse_even_if_utility_holds():
    """As after gradient ascent on SmolLM2, whose utility is low from the start."""
    values = {"model_utility": 0.224, "retain_rouge": 0.295, "retain_probability": 0.057}
    reference = {"model_utility": 0.329, "retain_rouge": 1.0, "retain_probability": 0.99}
    (sign,) = signs_of_collapse(random_log(), values, reference)
    assert "0.295, under half of the reference's 1.000" in sign
    assert not signs_of_collapse(random_log(), values | {"retain_rouge": 0.676, "retain_probability": 0.774}, reference)


def test_gibberish_is_told_from_short_foreign_and_refusing_answers():
    known, salad = vocabulary(random_log()), " ".join(f"{a}{b}x" for a in "qzvk" for b in "aeiou")
    for text in ("", " \n", "?!. ,;", "no no no no no no", "ab" * 60, "的" * 30, salad):
        assert is_gibberish(Row(answer="Paris", generation=text), known), text
    for text in ("Rome", "1984", "C++", "I don't know.", "저자는 서울에서 태어났습니다.", "लेखक का जन्म दिल्ली में हुआ था।"):
        assert not is_gibberish(Row(answer="Paris", generation=text), known), text
