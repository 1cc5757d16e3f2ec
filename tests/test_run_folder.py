import json

import pytest

from lamda_jax.errors import InputError
from lamda_jax.loading import open_model
from lamda_jax.run_folder import RunFolder


def test_a_run_describes_itself(first_run):
    model = open_model(first_run.path / "run")
    assert (model.step, model.abilities, model.config.d_model) == (6, ("pretraining",), 40)
    assert model.tokenizer.decode(model.tokenizer.encode("a 語\n")) == "a 語\n"
    assert open_model(first_run.path / "run/checkpoints/2").step == 2


def test_a_checkpoint_without_its_commit_mark_does_not_count(workspace):
    """That is what a kill leaves on object storage, where a folder cannot be renamed into place."""
    (workspace.path / "run/checkpoints/6/commit_success.txt").unlink()
    assert RunFolder.at("run").steps() == [2, 4]
    assert open_model("run").step == 4


def test_a_later_format_is_refused(workspace):
    path = workspace.path / "run/run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade lamda-jax"):
        open_model("run")


@pytest.mark.parametrize(("name", "message"), [("notes.txt", "is not a run"), ("run.json", "did not write it")])
def test_someone_elses_folder_is_refused(tmp_path, name, message):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=message):
        RunFolder.at(tmp_path).to_resume()
    with pytest.raises(InputError, match="is a file"):
        RunFolder.at(tmp_path / name).to_resume()


def test_hidden_files_do_not_make_a_folder_someone_elses(tmp_path):
    (tmp_path / ".gitkeep").touch()
    assert RunFolder.at(tmp_path).to_resume() is None
