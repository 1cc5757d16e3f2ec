import pytest

from lamda_jax.cli.main import main
from lamda_jax.interop.hf_export import export_hf
from tests.data.vocabularies import own
from tests.inference.models import TALKER
from tests.interop.models import stored

URL = "http://127.0.0.1:9/a/b.jsonl"
TUNING = "train --gin_file=gin_configs/runs/finetune.gin"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    export_hf(stored(TALKER, own()), folder := tmp_path_factory.mktemp("paths") / "model")
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "chat {url}",
        "serve {url} --port=0",
        "serve {model} --port=0 --ratings={url}",
        "chat {model} --documents={url}",
        "chat {model} --role={url}",
        "chat {model} --corrector={url}",
        "generate {model} {url}",
        "export {model} {url}",
        "dialog report {url}",
        "unlearn report {url}",
        "unlearn eval {model} --data={url}",
        "unlearn synthesize --out={url}",
        "train --gin_file={url}",
        TUNING + " --gin.MODEL_DIR={url}",
        TUNING + " --gin.MODEL_DIR=run --gin.INITIAL_CHECKPOINT_PATH={model} --gin.DATA_PATH={url}",
    ],
)
def test_a_web_address_in_place_of_a_path_is_named(command, model, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main(command.format(url=URL, model=model).split()) == 2
    assert f"{URL} is a URL" in capfd.readouterr().err and not [*tmp_path.iterdir()]


def test_the_pages_database_in_place_of_ratings_points_to_the_export(tmp_path, capfd):
    (tmp_path / "ratings.db").write_bytes(b"SQLite format 3\0")
    assert main(["dialog", "report", str(tmp_path / "ratings.db")]) == 2
    assert "lamda dialog export" in capfd.readouterr().err
