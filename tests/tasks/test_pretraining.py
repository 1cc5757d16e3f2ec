import dataclasses

import pytest

from lamda_jax import tasks
from lamda_jax.data.corpus import Corpus, Dataset
from lamda_jax.data.records import read_records
from lamda_jax.errors import InputError
from lamda_jax.user_code import import_user_code
from tests.data.corpora import (
    SOURCES,
    all_texts,
    prepare_here,
    sentences,
    training_documents,
    validation_documents,
    write_corpus,
    write_rows,
)

import seqio  # isort: skip (after lamda_jax.tasks, which sets TensorFlow up)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    corpus = write_corpus(folder / "corpus")
    return corpus, prepare_here(corpus, folder / "store")[0]


def test_the_mixture_has_the_papers_rates():
    mixture = seqio.get_mixture_or_task("lamda_pretraining")
    rates = {task.name: mixture.get_rate(task) for task in mixture.tasks}
    assert [100 * rates[f"lamda_{name}"] for name in SOURCES] == [50, 12.5, 12.5, 12.5, 6.25, 6.25]


@pytest.mark.parametrize("source", ["dialogs", "code"])
def test_the_store_holds_what_seqio_and_tensorflow_text_give(prepared, source):
    corpus, store = prepared
    tasks.bind(corpus, store.tokenizer)
    examples = seqio.get_mixture_or_task(f"lamda_{source}").get_dataset(shuffle=False).as_numpy_iterator()
    stored = training_documents(store, source) + validation_documents(store, source)
    assert sorted(tuple(example["targets"].tolist()) for example in examples) == sorted(stored)


USER_TASKS = """
import pathlib
import seqio, tensorflow as tf
import lamda_jax.tasks

here = pathlib.Path(__file__).parent
feature = seqio.Feature(seqio.ByteVocabulary())

@seqio.map_over_dataset
def shouted(line):
    return {"targets": tf.strings.upper(line)}

seqio.TaskRegistry.add(
    "test_files",
    seqio.TextLineDataSource({"train": str(here / "lines-*.txt")}),
    {"targets": feature},
    [shouted, seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim],
)

def pairs(split, shuffle_files, seed=None):
    questions = (here / "questions.txt").read_text().split()
    return tf.data.Dataset.from_tensor_slices({"inputs": questions, "targets": ["Yes."] * len(questions)})

seqio.TaskRegistry.add(
    "test_function",
    seqio.FunctionDataSource(pairs, ["train"]),
    {"inputs": feature, "targets": feature},
    [lambda dataset, output_features: seqio.preprocessors.tokenize(dataset, output_features, False)],
)
seqio.MixtureRegistry.add("test_mixture", [("test_files", 3), ("lamda_pretraining", 1)])
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory, prepared):
    folder = tmp_path_factory.mktemp("user")
    (folder / "my_tasks.py").write_text(USER_TASKS)
    for part in range(3):
        (folder / f"lines-{part}.txt").write_text("".join(f"line {part} {n}\n" for n in range(20)))
    return folder, dataclasses.replace(prepared[0], imports=[str(folder / "my_tasks.py")])


def test_a_users_mixture_is_prepared_by_name_and_its_files_are_watched(user, tmp_path):
    folder, corpus = user[0], dataclasses.replace(user[1], mixture="test_mixture")
    store, _ = prepare_here(corpus, tmp_path)
    assert (store.shares["test_files"], store.shares["dialogs"]) == (0.75, 0.125)
    assert all_texts(store, "test_files") == sorted(f"LINE {part} {n}" for part in range(3) for n in range(20))
    (folder / "my_tasks.py").write_text("# A comment changes nothing.\n" + USER_TASKS)
    assert prepare_here(corpus, tmp_path, keep=store.identity())[1] == 0
    (folder / "lines-3.txt").write_text("more\n")
    with pytest.raises(InputError, match=r"test_files\.data\.0\.files was 3 and is now 4"):
        prepare_here(corpus, tmp_path, keep=store.identity())


def test_a_task_that_names_no_files_is_run_to_see_whether_it_changed(user, prepared, tmp_path):
    corpus = dataclasses.replace(user[1], mixture="test_function")
    for questions in ["A?", "B?"], ["A?", "C?"]:
        (user[0] / "questions.txt").write_text(" ".join(questions))
        store, _ = prepare_here(corpus, tmp_path, tokenizer=prepared[1].tokenizer)
        assert all_texts(store, "test_function") == [f"{question}\nYes." for question in questions]


def test_user_code_is_imported_once_and_hides_no_module(tmp_path):
    (tmp_path / "json.py").write_text("mine = True")
    assert import_user_code(str(tmp_path / "json.py")) is import_user_code(str(tmp_path / "json.py"))
    assert import_user_code(str(tmp_path / "json.py")).mine
    assert not hasattr(import_user_code("json"), "mine")
    (tmp_path / "broken.py").write_text("1 / 0")
    for name, message in [("broken.py", "ZeroDivisionError"), ("absent.py", "no such Python file")]:
        with pytest.raises(InputError, match=message):
            import_user_code(str(tmp_path / name))


def test_a_source_joins_tfds_and_hugging_face_data_sets(prepared, tmp_path, monkeypatch):
    import datasets
    import tensorflow_datasets as tfds

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    built, local = sentences("tfds", 50), sentences("hf", 60)

    class LocalPosts(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict({"body": tfds.features.Text()})
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            return enumerate({"body": text} for text in built)

    three_shards = tfds.download.DownloadConfig(num_shards=3, try_download_gcs=False)
    LocalPosts(data_dir=tmp_path / "tfds").download_and_prepare(download_config=three_shards)
    for part in range(2):
        write_rows(tmp_path / f"hf/train-{part}.jsonl", local[part::2])
    posts = Dataset(f"tfds://local_posts?data_dir={tmp_path}/tfds", columns={"text": "body"})
    corpus = Corpus("c4", sources={"c4": [posts, f"hf://{tmp_path}/hf"]}, workers=1)
    store, _ = prepare_here(corpus, tmp_path / "store", tokenizer=prepared[1].tokenizer)
    assert all_texts(store, "c4") == sorted(built + local)
    assert prepare_here(corpus, tmp_path / "store", tokenizer=prepared[1].tokenizer)[1] == 0
    assert len(list(read_records(posts.location + "&split=train[:10]"))) == 10
    for location, message in [
        (f"tfds://absent?data_dir={tmp_path}/tfds", "tfds build absent"),
        (posts.location + "&split=test", "cannot be opened"),
        (f"hf://{tmp_path}/absent", "no such folder"),
        (f"hf://{tmp_path}/hf?splt=train", "Did you mean split"),
    ]:
        with pytest.raises(InputError, match=message):
            list(read_records(location))
