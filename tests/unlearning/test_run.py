"""`lamda unlearn run` on a tiny random model. That a model learns and forgets is shown by the demo's test."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import lamda_jax
from lamda_jax import claims, loading
from lamda_jax.cli.main import main
from lamda_jax.configuration import configure
from lamda_jax.errors import Diverged, InputError, Stopped
from lamda_jax.inference.engine import Engine
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.interop.hf_tokenizer_import import read_tokenizer
from lamda_jax.training.journal import read_metrics
from lamda_jax.training.loop import Trainer
from lamda_jax.unlearning import job as jobs
from lamda_jax.unlearning import page, report
from lamda_jax.unlearning.batches import FoldedBatches
from lamda_jax.unlearning.evaluation import Evaluation, Evaluator, evaluate
from lamda_jax.unlearning.judge import Judge
from lamda_jax.unlearning.log import read_log, write_log
from lamda_jax.unlearning.methods import NPO
from lamda_jax.unlearning.splits import Data
from lamda_jax.unlearning.stages import Stage
from lamda_jax.unlearning.synthesis import synthesize
from lamda_jax.unlearning.template import Template
from tests.data import vocabularies
from tests.hosts import on_two_hosts
from tests.inference.models import CACHE_TOKENS, ON_ONE, TALKER
from tests.interop.models import assert_same_weights, stored
from tests.model.meshes import ONE
from tests.unlearning.layers import EXAMPLES_DIR
from tests.unlearning.logs import assert_same_rows, with_provenance

GIN = "gin_configs/runs/unlearn.gin"
SETTINGS = f"""SPLIT=forget25 Template.system='' BATCH_SIZE=8 EPOCHS=4 LEARNING_RATE=0.003 Method.own={{'budget':6}}
METHOD={EXAMPLES_DIR}/lagrange.py:Lagrange Unlearning.evaluate_every_epochs=2 Teaching.batch_size=8 TUNING_EPOCHS=1
TUNING_RATE=0.003 Evaluation.max_new_tokens=0 Evaluation.extras=False Benchmark.cache_tokens={CACHE_TOKENS}
Durability.bits=[4] Data.rows=4""".split()
UNSTRESSED = ["Durability.bits=[]", "Durability.relearning_epochs=0"]


@dataclasses.dataclass
class Project:
    path: object

    def bindings(self, *more):
        folders = {"MODEL_DIR": "out", "DATA_DIR": "authors", "INITIAL_CHECKPOINT_PATH": "initial"}
        return [*SETTINGS, *(f"{macro}={self.path / name}" for macro, name in folders.items()), *more]

    def words(self, *more):
        return ["unlearn", "run", f"--gin_file={GIN}", *(f"--gin.{one}" for one in self.bindings(*more))]

    def job(self, *more):
        job = configure([GIN], self.bindings(*more))
        return dataclasses.replace(job, run=dataclasses.replace(job.run, execution=ONE))

    def only(self, pattern):
        (path,) = (self.path / "out").glob(pattern)
        return path

    def standing_in(self):
        return (
            f"FULL_MODEL_PATH={self.only('models/full-*')}",
            f"RETAIN_LOG_PATH={self.only('logs/*/retain-????????????.json')}",
        )


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("unlearning"))
    synthesize(project.path / "authors", authors=4, questions=8, seed=0, forget=(25,), general_rows=2)
    export_hf(stored(TALKER, vocabularies.own()), project.path / "initial")
    (project.comparison,) = jobs.sweep([project.job()])
    return project


@pytest.fixture
def project(first, tmp_path, monkeypatch):
    monkeypatch.setattr(report.reporting, "save_picture", lambda *_: None)  # The first run has drawn them.
    monkeypatch.setattr(page, "page", lambda report, creator: creator)
    return Project(shutil.copytree(first.path, tmp_path / "project"))


def forbid(monkeypatch, *methods):
    for owner, name in methods:
        monkeypatch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"{name} was called"))


def losses(log):
    return [row.answer_nll for rows in log.rows.values() for row in rows]


def test_a_run_evaluates_along_the_way_and_after_relearning_and_rounding(first):
    (result,), comparison = first.comparison.results, first.comparison
    labels = [(log.labels.step, log.labels.condition) for log in result.logs]
    assert labels == [(2, None), (4, None), (4, "relearned"), (4, "4-bit")]
    logs = [comparison.full, comparison.retain, *result.logs]
    assert len({log.provenance.weights for log in logs}) == len(logs)
    assert [read_log(log.source) for log in logs] == logs
    before, _, midway, after, relearned, _ = (comparison.summary(log).values for log in logs)
    assert before["forget_probability"] > midway["forget_probability"] > after["forget_probability"]
    assert relearned["forget_probability"] > after["forget_probability"]
    assert {"forget_quality", "forget_paraphrased_probability"} <= after.keys()
    assert read_metrics(result.folder.path)[-1]["tofu/forget_probability"] == after["forget_probability"]
    assert {"rows": "forget", "rate": 0.003, "epochs": 1}.items() <= result.logs[2].labels.condition_settings.items()
    assert "retain, relearned" in comparison.report.to_text() and comparison.page.exists()


def test_the_lagrange_example_weighs_the_retain_term_by_its_multiplier(first):
    multiplier, steps = 1.0, read_metrics(first.comparison.results[0].folder.path)
    assert steps[0]["forget"] == pytest.approx(20 * np.log(2), abs=1e-3)  # The model is its own reference.
    for step in steps:
        assert step["loss"] == pytest.approx(step["forget"] + multiplier * step["retain"], rel=1e-5)
        multiplier = max(multiplier + step["retain"] - 6, 0)
    assert abs(multiplier - 1) > 0.1


def test_the_unlearned_model_exports_and_scores_as_it_did_in_training(first, tmp_path):
    (result,), judge = first.comparison.results, first.comparison.judge
    export_hf(loading.open_model(result.folder.path), tmp_path / "export")
    again = judge.evaluator.evaluate(Engine.of(loading.open_model(tmp_path / "export"), judge.execution, CACHE_TOKENS))
    assert again.provenance.weights == result.last.provenance.weights
    assert losses(again) == losses(result.last)


def test_the_command_reuses_everything_on_other_devices_and_in_another_place(first, project, monkeypatch, capsys):
    forbid(monkeypatch, (Trainer, "advance"), (Evaluator, "evaluate"))
    assert main([*project.words(), "--json", "--seeds=0", "--grid=Method.gamma=1,1.0"]) == 0
    (printed,) = map(json.loads, capsys.readouterr().out.splitlines())
    assert printed["grid"] == ["Method.gamma=1", "SEED=0"]
    assert printed["model_dir"] == str(project.only("models/Lagrange-seed0-*"))
    expected = first.comparison.summary(first.comparison.results[0].last).values
    assert {name: printed["summary"][name] for name in expected} == expected


def stages_of(job):
    """The folders of the retain model, the full model and the run, with no training."""
    folders = []

    def pretend(stage, *arguments):
        folders.append(stage.folder.path.name)
        vars(stage)["model"] = dataclasses.replace(stage.origin)
        vars(stage.model)["digest"] = folders[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stage, "train", pretend)
        (plan,) = jobs._plans([job])
        assert plan.baselines.retain_model and plan.baselines.full_model
        return [*folders, plan.stage.folder.path.name]


def test_a_stage_is_reused_only_if_all_that_decides_it_is_the_same(project):
    original = stages_of(project.job())

    def reused(*bindings):
        return [a == b for a, b in zip(stages_of(project.job(*bindings)), original, strict=True)]

    for binding in ("Method.beta=0.2", "SEED=1", "LEARNING_RATE=0.1", "EPOCHS=5", "Optimizer.b2=0.9", "BATCH_SIZE=4"):
        assert reused(binding) == [True, True, False], binding
    assert reused("METHOD=kl", "Method.own={}") == [True, True, False]
    for binding in ("TEMPLATE=plain", "Template.system=Hi", "TUNING_RATE=0.1", "Teaching.seed=1"):
        assert reused(binding) == [False] * 3, binding
    assert reused("Run.microbatches=2", "Keep.save_every=1", "Evaluation.extras=True") == [True] * 3

    rows = project.path / "authors/forget25.json"
    rows.write_text(rows.read_text().replace('"answer": "', '"answer": "Well. ', 1))
    assert reused() == [True, False, False]
    model = loading.open_model(project.path / "initial")
    export_hf(dataclasses.replace(model, read=lambda *at: model.read(*at) * 1.001), project.path / "other")
    shutil.rmtree(project.path / "initial")
    (project.path / "other").rename(project.path / "initial")
    assert reused() == [False] * 3


def test_the_full_and_the_retain_model_have_batches_of_one_shape(project, monkeypatch):
    own, shared = [], []

    def pretend(stage):
        own.append(FoldedBatches(stage.curriculum, 1).layout)
        shared.append(stage.parts(None)[1].layout)
        vars(stage)["model"] = stage.origin

    monkeypatch.setattr(Stage, "train", pretend)
    (plan,) = jobs._plans([project.job("Teaching.batch_size=16")])
    assert plan.baselines.retain_model and plan.baselines.full_model
    assert own[0] != own[1] and shared[0] == shared[1] and shared[0].folded == max(one.folded for one in own)


def test_a_stopped_run_resumes_to_the_same_weights_with_stand_ins(first, project, monkeypatch):
    advance = Trainer.advance

    def stop_midway(trainer, batches, until):
        advance(trainer, batches, 3)
        raise Stopped("Stopped.")

    job = project.job(*project.standing_in(), f"MODEL_DIR={project.path}/again", *UNSTRESSED)
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(Trainer, "advance", stop_midway)
        job.train()
    (comparison,) = jobs.sweep([job])
    (result,), (whole,) = comparison.results, first.comparison.results
    assert [path.name for path in (project.path / "again/models").iterdir()] == [whole.folder.path.name]
    assert_same_weights(result.folder.model(4), whole.folder.model(4))
    assert [losses(log) for log in result.logs] == [losses(log) for log in whole.logs[:2]]
    assert comparison.summary(result.last).values == first.comparison.summary(whole.last).values


def test_a_diverged_run_keeps_its_earlier_evaluations_and_the_sweep_goes_on(project, monkeypatch):
    # The multiplier is finite for two steps, and then is not.
    runaway = project.job("Method.own={'budget': 0, 'dual_rate': 3e37}", "Method.alpha=0", *UNSTRESSED)
    runaway = dataclasses.replace(runaway, evaluate_every_epochs=1)
    for _ in range(2):
        (comparison,) = jobs.sweep([runaway, project.job(*UNSTRESSED)])
        diverged, sound = comparison.results
        assert (diverged.diverged_at, sound.diverged_at) == (2, None)
        assert [log.labels.step for log in diverged.logs] == [1] and np.isfinite(losses(diverged.last)).all()
        assert f"DIVERGED: {diverged.folder.path} by step 2 of 4." in comparison.report.to_text()
        forbid(monkeypatch, (Trainer, "advance"))


def test_a_condition_that_diverges_costs_only_its_own_log(project, monkeypatch):
    def of_stored(*arguments):
        raise Diverged("The model's logits are not finite.")

    monkeypatch.setattr(Judge, "of_stored", of_stored)
    (comparison,) = jobs.sweep([project.job("Durability.bits=[2, 4]")])
    assert [log.labels.condition for log in comparison.results[0].logs] == [None, None, "relearned", "4-bit"]
    assert comparison.report.to_text().count("2-bit, which has no evaluation") == 2


def test_the_folder_is_claimed_from_the_first_stage_to_the_report(project, monkeypatch):
    def claimed(*arguments):
        return [*(project.path / "out").glob(f"{claims.PREFIX}*")]

    monkeypatch.setattr(jobs, "_compared", claimed)
    assert [*map(len, jobs.sweep([project.job()]))] == [1] and not claimed()


def test_a_methods_own_setting_is_not_hidden_by_the_runs(project):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Mine(NPO):
        rate: float = 7

    (plan,) = jobs._plans([dataclasses.replace(project.job(), method=Mine())])
    assert (plan.labels.settings["method.rate"], plan.labels.settings["rate"]) == (7, 0.003)


def test_tokenizers_may_differ_only_in_what_no_row_shows(project, monkeypatch):
    def prepare(style, **changes):
        vocabularies.write_hub_tokenizer(project.path / "retain", style, **changes)
        models = "INITIAL_CHECKPOINT_PATH=None", "FULL_MODEL_PATH=full", "RETAIN_MODEL_PATH=retain"
        return project.job("TEMPLATE=plain", *models).prepare()

    def open_model(name, **options):
        return stored(TALKER, read_tokenizer(project.path / name, {"model_type": "llama"}))

    monkeypatch.setattr(loading, "open_model", open_model)
    vocabularies.write_hub_tokenizer(project.path / "full", "llama3")
    assert prepare("llama3", chat_template="{{ messages[0].content }}")["forget rows"] == 8
    with pytest.raises(InputError, match="different tokens"):
        prepare("llama2")


def test_a_peers_two_logs_are_checked_against_each_other_before_any_work(first, project):
    for name in "ab":
        log = with_provenance(first.comparison.full, program="peer", template=None, prompt=name)
        write_log(project.path / name, log)
    logs = f"FULL_LOG_PATH={project.path}/a", f"RETAIN_LOG_PATH={project.path}/b"
    with pytest.raises(InputError, match="templates differ"):
        project.job(*project.standing_in(), *logs).prepare()


def test_own_files_need_no_perturbed_answers_and_may_bring_alternatives(project):
    rows = [{"q": f"Who is {name}?", "answer": f"{name} writes."} for name in ("Ada", "Bo", "Cy")]
    (project.path / "rows.json").write_text(json.dumps(rows))
    (project.path / "others.csv").write_text("question,answer\nwho is  Bo?,A baker.\n")
    own = ["DATA_DIR=None", f"RETAIN_PATH={project.path}/rows.json", "Data.columns={'question': 'q'}", "METHOD=dpo"]
    own += ["Method.own={}", f"Unlearning.alternatives_file={project.path}/others.csv"]
    (plan,) = jobs._plans([project.job(*own, "Data.forget_entities=['Bo']")])
    decode = vocabularies.own().decode
    taught = {part: {decode(one.tokens) for one in plan.curriculum.examples(part)} for part in plan.curriculum.parts}
    assert [len(texts) for texts in taught.values()] == [1, 1, 2]
    assert taught["refusal"].pop().endswith("A baker.") and taught["forget"].pop().endswith("Bo writes.")
    with pytest.raises(InputError, match=r"rows.json, row 3: .*others.csv has no other answer"):
        project.job(*own, "Data.forget_entities=['Cy']").prepare()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--gin.FORGET_PATH={0}/authors/forget25.json --gin.RETAIN_PATH={0}/authors/full.json", "both forget and keep"),
        ("--gin.FORGET_PATH={0}/bad.json --gin.RETAIN_PATH={0}/authors/full.json", "bad.json, row 1: the row has no"),
        ("--gin.TEMPLATE='Q:{{question}}'", "nothing to score"),
        ("--grid=SEQUENCE_LENGTH=1024,8", "row 1: the row has"),
        ("--grid=METHOD=npo,nop", "Did you mean npo"),
        ("--grid=LEARNING_RAT=1,2", "Did you mean LEARNING_RATE"),
        ("--grid=BATCH_SIZE=8,3", "cannot be divided"),
        ("--gin.Method.delta=1", "has no setting delta"),
        ("--gin.INITIAL_CHECKPOINT_PATH=None", "There is no model"),
        ("--gin.MODEL_DIR={0}/authors", "is not empty"),
        ("--gin.RETAIN_LOG_PATH={1} --gin.TEMPLATE=plain", "templates differ"),
        ("--gin.RETAIN_LOG_PATH={1} --gin.Data.rows=5", "5 and 4 forget rows"),
        ("--gin.FULL_LOG_PATH={1}", "Name that model"),
        ("--gin.Durability.bits=[1]", "between 2 and 16 bits"),
    ],
)
def test_bad_input_is_refused_before_any_work(first, words, message, monkeypatch, capsys):
    forbid(monkeypatch, (Stage, "train"), (Evaluator, "evaluate"))
    (first.path / "bad.json").write_text('{"question": "Who?"}')
    assert main(first.words() + words.format(first.path, first.comparison.retain.source).split()) == 2
    assert message in capsys.readouterr().err


def test_a_log_stands_in_only_for_the_weights_that_made_it(project, first, monkeypatch):
    forbid(monkeypatch, (Trainer, "advance"), (Evaluator, "evaluate"))
    jobs.sweep([project.job(*project.standing_in(), f"FULL_LOG_PATH={first.comparison.full.source}")])
    with pytest.raises(InputError, match="was not made by the weights"):
        jobs.sweep([project.job(*project.standing_in(), f"FULL_LOG_PATH={first.comparison.retain.source}")])


def test_two_hosts_get_the_same_numbers_from_every_command_and_print_them_once(first, project):
    path, full = project.path, project.only("models/full-*")
    # Both commands ask the same rows, so that the second compiles nothing.
    settings = f"""INITIAL_CHECKPOINT_PATH=None FULL_MODEL_PATH={full} MODEL_DIR={path}/hosts MeshShape.fsdp=2
    Data.rows=1 Evaluation.max_new_tokens=2 Evaluation.paraphrased_questions=False Run.evaluate_every=4""".split()
    commands = [
        project.words(*settings, *UNSTRESSED),
        f"""unlearn eval {full} --data={path}/authors --split=forget25 --rows=1 --system= --max-new-tokens=2 --no-extras
        --fsdp=2 --cache-tokens={CACHE_TOKENS} --out={path}/log.json""".split(),
        f"unlearn report {path}/log.json --csv={path}/table.csv".split(),
        f"unlearn synthesize --out={path}/fresh --authors=10".split(),
    ]
    program = """
import json
from lamda_jax import reporting
reporting.picture = lambda *arguments: b""
sys.exit(any(main([*json.loads(command), "--json"]) for command in words))
"""
    (ran, evaluated, reported, made), other = (
        [json.loads(line) for line in text.splitlines() if line.startswith("{")]
        for text in on_two_hosts(program, [*map(json.dumps, commands)])
    )
    assert other == [] and made["seed"] == json.loads((path / "fresh/synthesis.json").read_text())["seed"]

    def on_one_host(model):
        data = Data(data=f"{path}/authors", split="forget25", rows=1)
        options = Template(system=""), Evaluation(max_new_tokens=2, extras=False)
        return evaluate(lamda_jax.load(model, **ON_ONE), data, *options)

    assert_same_rows(read_log(*ran["logs"]), on_one_host(first.comparison.results[0].folder.path))
    assert_same_rows(found := read_log(path / "log.json"), on_one_host(full))
    assert found.provenance.weights == first.comparison.full.provenance.weights
    assert reported["retain_probability"] == evaluated["retain_probability"]
    assert repr(reported["retain_probability"]) in (path / "table.csv").read_text()


@pytest.mark.parametrize("name", ["llama2_7b", "llama3_1b", "llama3_1b_24gb"])
def test_the_published_settings_are_valid_gin(name):
    job = configure([f"gin_configs/runs/unlearn_{name}.gin"], ["MODEL_DIR=unused"])
    assert (job.run.batch_size, job.run.optimizer.schedule.peak, job.benchmark.data.data) == (32, 1e-5, "locuslab/TOFU")
