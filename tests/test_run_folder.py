import json

import pytest

from lamda_jax import storage
from lamda_jax.errors import InputError
from lamda_jax.loading import open_model
from lamda_jax.run_folder import RunFolder
from tests.data.vocabularies import own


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


def started_from(model, folder):
    run = RunFolder.at(folder)
    run.start({"began": {"from": model}}, own())
    (run.checkpoints / "1").mkdir()
    (run.checkpoints / "1/commit_success.txt").touch()
    return run


def resumes(run, model):
    try:
        run.require_same({"began": {"from": model}})
    except InputError as error:
        assert "began.from was" in str(error)
        return False
    return True


@pytest.mark.parametrize("is_old", [False, True])
def test_every_spelling_of_the_initial_model_resumes_and_no_other_model_does(tmp_path, monkeypatch, is_old):
    monkeypatch.chdir(tmp_path)
    (model := tmp_path / "runs/a").mkdir(parents=True)
    (tmp_path / "link").symlink_to(model)
    same = ["runs/a", "./runs/a", "runs/a/", "runs/../runs//a", "link", str(model)]
    runs = [started_from(name, f"run{number}") for number, name in enumerate(same)]
    for run in runs * is_old:
        description = run.description()
        del description["initial_model"]
        (run.path / "run.json").write_text(json.dumps(description))
    model.rmdir()
    for run in runs:
        assert all(resumes(run, name) for name in same)
        assert not any(resumes(run, name) for name in ("runs/b", "a", "runs/a/checkpoints/1", None))


def test_paths_in_a_bucket_are_compared_without_asking_it():
    assert storage.is_same("gs://bucket/a", "gs://bucket/a/") and not storage.is_same("gs://bucket/a", "bucket/a")


def test_a_run_resumes_from_another_working_folder_and_after_its_own_has_moved(tmp_path, monkeypatch):
    (tmp_path / "project/base").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    run, of_hub = started_from("base", "run"), started_from("owner/name", "of_hub")
    monkeypatch.chdir(tmp_path)
    assert resumes(run, "project/base") and resumes(of_hub, "owner/name") and not resumes(of_hub, "project/owner/name")
    monkeypatch.chdir((tmp_path / "project").rename(tmp_path / "moved"))
    assert resumes(RunFolder.at("run"), "base")


def test_a_namesake_in_another_working_folder_is_another_model(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name / "base").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a")
    run = started_from("base", "run")
    monkeypatch.chdir(tmp_path / "b")
    assert resumes(run, "../a/base") and not resumes(run, f"{tmp_path}/b/base")
