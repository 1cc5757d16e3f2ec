import re
from pathlib import Path

import pytest

from lamda_jax.configuration import configure
from lamda_jax.errors import InputError

PRETRAIN = "gin_configs/runs/pretrain.gin"


def job(*bindings, model="tiny", files=()):
    return configure([f"gin_configs/models/{model}.gin", PRETRAIN, *files], ["MODEL_DIR=out", *bindings])


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("model", "count"), [("lamda_2b", 2_179_127_040), ("lamda_8b", 8_721_143_808), ("lamda_137b", 137_702_158_336)]
)
def test_the_papers_sizes(model, count):
    assert job(model=model).model.num_parameters == count


@pytest.mark.parametrize("path", ["runs/a b", "2027", "1e5", "[old]/run", "it's#1", "gs://bucket/a=b", "語"])
def test_a_path_needs_no_quotes(path):
    assert job(f"CORPUS_DIR={path}").corpus.directory == path == job(f"CORPUS_DIR={path!r}").corpus.directory


@pytest.mark.parametrize(("bindings", "rate"), [((), 0.01), (("Schedule.decay=cosine",), 0.005)])
def test_a_short_run_holds_t5s_rate_and_decays_when_asked_to(bindings, rate):
    assert job(*bindings).run.optimizer.schedule.rate(100, 200) == pytest.approx(rate)


def test_words_numbers_and_literals():
    found = job(
        "Optimizer.name=adamw",
        r"Optimizer.trainable=layers\..*",
        "TRAIN_STEPS=1e5",
        "Schedule.peak=1",
        "Run.batch_size=4",  # In place of the macro.
        "Corpus.shares={'code': 0}",
        "Corpus.sources={'c4': ['a', @web/Dataset()]}",
        "web/Dataset.location=b.jsonl",
    )
    run = found.run
    assert (run.optimizer.name, run.optimizer.trainable) == ("adamw", r"layers\..*")
    assert (run.train_steps, type(run.train_steps), run.batch_size) == (100_000, int, 4)
    assert [one.location for one in found.corpus.named_datasets("c4")] == ["a", "b.jsonl"]


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("TRAIN_STEP=5", "Nothing uses the gin macro TRAIN_STEP. Did you mean TRAIN_STEPS?"),
        ("train_steps=5", "Did you mean TRAIN_STEPS?"),
        ("SEED=%SEDE", "%SEDE has no value. Did you mean SEED?"),
        ("Optimiser.name=adamw", "Gin knows no Optimiser. Did you mean Optimizer?"),
        ("Run.keep=@Kepe()", "Did you mean Keep?"),
        ("Schedule.warmup=5", "Schedule has no parameter warmup. Did you mean warmup_steps?"),
        ("Schedule.decay=cosin", "Did you mean cosine?"),
        ("trian/Schedule.peak=0.1", "would have no effect"),
        ("Rotary.theta=5", "would have no effect"),
        ("TRAIN_STEPS", "has no value"),
        ("TRAIN_STEPS=", "Run.train_steps must be int | None, not ''"),
        ("TRAIN_STEPS=10,000", "not '10,000'"),
        ("TRAIN_STEPS=1.5", "not 1.5"),
        ("TRAIN_STEPS=0", "train_steps must be 1 or more"),
        ("BATCH_SIZE=True", "must be int, not True"),
        ("SEED=-1", "The seed must be"),
        ("SEED=%SEED", "recursion"),
        ("Pretraining.branch=false", "must be bool, not 'false'"),
        ("Optimizer.name=3", "Optimizer.name must be"),
        ("Run.optimizer=adamw", "must be Optimizer, not 'adamw'"),
        ("Optimizer.schedule=@Schedule", "must be Schedule"),
        ("MODEL=small", "must be ModelConfig | None, not 'small'"),
        ("Corpus.shares=3", "must be Mapping[str, float]"),
        ("Corpus.sources={'c4': 3}", "Corpus.sources must be"),
        ("Corpus.shares={'code': 0", "--gin.Corpus.shares"),
        ("JOB=@Corpus()", "No gin file says what to run"),
        ("MODEL_DIR=", "The run has no folder"),
        ("MODEL_DIR=None", "The run has no folder"),
        ("STORE_DIR=out/tokens", "is inside MODEL_DIR"),
    ],
)
def test_a_bad_binding_is_refused_in_one_line(binding, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        job(binding)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"SEED = 1\nRun.sede = 2\n", "own.gin, line 2: Run has no parameter sede. Did you mean seed?"),
        (b"SEED = 1\nCORPUS_DIR = my/corpus\n", "own.gin, line 2: my is not a value"),
        (b"trian/Schedule.peak = 1\n", "trian/Schedule.peak would have no effect"),
        (b"Dataset.kind = 'irc'\n", "this run builds no Dataset"),
        (
            b"Corpus.sources = {'c4': @logs/Dataset()}\nlogs/Dataset.location = 'a'\nlog/Dataset.kind = 'irc'\n",
            "this run builds no log/Dataset",
        ),
        (b"BATCH = 1\n", "Did you mean BATCH_SIZE?"),
        (b"include 'gin_configs/models/smal.gin'\n", "Did you mean gin_configs/models/small.gin?"),
        (b"include 'own.gin'\n", "recursion"),
        (b"import no_such_module\n", "no_such_module"),
        ("SEED = 1".encode("utf-16"), "own.gin is not UTF-8"),
    ],
)
def test_a_bad_file_is_refused(content, message):
    Path("own.gin").write_bytes(content)
    with pytest.raises(InputError, match=re.escape(message)):
        job(files=["own.gin"])


def test_a_file_with_a_byte_order_mark_and_crlf():
    Path("own.gin").write_bytes("\ufeffSEED = 3\r\n\r\nKeep:\r\n  last = \\\r\n  7".encode())
    run = job(files=["own.gin"]).run
    assert (run.seed, run.keep.last) == (3, 7)


def test_the_operative_config_gives_the_same_job():
    first = job("TRAIN_STEPS=7", "Schedule.decay=cosine", files=["gin_configs/runs/public_sources.gin"])
    Path("config.gin").write_text(first.run.gin_config)
    assert configure(["config.gin"]) == first
    assert configure(["config.gin"], ["TRAIN_STEPS=9"]).run.train_steps == 9


def test_bindings_and_later_files_override_the_operative_config():
    Path("config.gin").write_text(job().run.gin_config)
    Path("own.gin").write_text("Keep.last = 9")
    changes = ["Schedule.decay=linear", "ModelConfig.d_ff=64", "MeshShape.fsdp=2"]
    found = configure(["config.gin", "own.gin"], changes)
    assert (found.run.optimizer.schedule.decay, found.model.d_ff, found.run.keep.last) == ("linear", 64, 9)
    assert found == job(*changes, files=["own.gin"])
