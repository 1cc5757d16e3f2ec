"""The launcher, against a fake gcloud. PATH holds only what is listed here, so a real one is never found."""

import itertools
import json
import logging
import shlex
import shutil
import sys
import tarfile
import time
import types
from pathlib import Path

import pytest

from scripts.tpu import rental, supervisor, workers
from scripts.tpu.__main__ import main

TOOLS = ["bash", "cp", "dirname", "flock", "gzip", "mkdir", "mv", "rm", "setsid", "sleep", "tail", "tar", "true", "wc"]
PLACE = ["box", "--project=p", "--zone=z"]
RUN = ["run", *PLACE, "--accelerator-type=v5litepod-16", "--poll=0"]
TRAIN = ["--", "train", "--gin.MODEL_DIR=gs://bucket/run"]

PROGRAMS = {
    "python3": 'mkdir -p tools/bin && cp "$CLOUD/bin/uv" tools/bin',
    "uv": '[ ! -e "$CLOUD/broken" ] && mkdir -p venv/bin && cp "$CLOUD/bin/lamda" venv/bin',
    # A worker's Nth launch does what line N of its plan says.
    "lamda": """
        worker=${PWD%/lamda/work}; worker=${worker##*/}
        printf '%s\\0' "$@" > "$CLOUD/words-$worker"
        echo "$worker" >> "$CLOUD/launches-$worker"
        mapfile launches < "$CLOUD/launches-$worker"
        plan="$CLOUD/plan"; [ ! -e "$plan-$worker" ] || plan="$plan-$worker"
        mapfile -t steps < "$plan"
        train() { trap 'echo saved; exit 143' TERM; for i in {1..1500}; do sleep 0.04; done; }
        eval "${steps[${#launches[@]} - 1]}"
    """,
}


class Cloud:
    def __init__(self, folder):
        self.folder = folder
        self.script()
        self.plan("exit 0")

    def script(self, **events):
        (self.folder / "script.json").write_text(json.dumps(events))

    def plan(self, *steps, worker=None):
        (self.folder / (f"plan-{worker}" if worker else "plan")).write_text("\n".join(steps))

    def calls(self, *verbs):
        lines = (self.folder / "calls").read_text().splitlines() if (self.folder / "calls").exists() else []
        return [(verb, flags) for verb, flags in map(json.loads, lines) if verb in verbs or not verbs]

    @property
    def history(self):
        return [verb for verb, _ in self.calls("create", "delete")]

    @property
    def launches(self):
        return [len(path.read_text().split()) for path in sorted(self.folder.glob("launches-*"))]


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    (programs := tmp_path / "bin").mkdir()
    for tool in TOOLS:
        (programs / tool).symlink_to(shutil.which(tool) or pytest.skip(f"{tool} is not installed"))
    fake = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("fake_gcloud.py"))])
    for name, text in (PROGRAMS | {"gcloud": f'exec {fake} "$@"'}).items():
        (programs / name).write_text(f"#!{programs}/bash\n{text}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("CLOUD", str(tmp_path))
    monkeypatch.setattr(workers, "_SOURCE", ("constraints.txt",))
    pauses = iter([0.05] * 200)  # So that a launcher that would never end fails.
    clock = types.SimpleNamespace(sleep=lambda _: time.sleep(next(pauses)), monotonic=time.monotonic)
    for module in (rental, supervisor):
        monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(module, "MOST_SILENCES", 3)
    monkeypatch.chdir(tmp_path)
    return Cloud(tmp_path)


def test_every_worker_of_every_slice_gets_the_words_and_files_as_they_are(cloud, capfd):
    words = ["train", "--gin.A={'a': \"b  c\"}", "$(mkdir made)", "`mkdir made`; *", "", "語\nx", "--", "\\"]
    Path("my files").mkdir()
    Path("my files/own.gin").write_text("SEED = 1")
    cloud.plan('echo "read $(<"my files/own.gin")"')
    cloud.script(list=[None, "WAITING_FOR_RESOURCES", "ACTIVE"], ssh=[None, None, "twice"])
    assert main([*RUN, "--slices=2", "--copy=my files", "--then=keep", "--", *words]) == 0
    assert (cloud.history, cloud.launches) == (["create"], [1, 1, 1, 1])
    assert {path.read_text() for path in cloud.folder.glob("words-*")} == {"\0".join([*words, ""])}
    assert capfd.readouterr().out.count("read SEED = 1") == 4 and not list(cloud.folder.rglob("made"))
    assert cloud.calls("create")[0][1].items() >= {"--runtime-version": "v2-alpha-tpuv5-lite", "--spot": ""}.items()


@pytest.mark.parametrize("kind", [[], ["--no-queue"]])
def test_a_preempted_tpu_is_made_again_and_spends_no_retry(cloud, kind):
    cloud.plan("exit 143", "exit 0")
    cloud.plan('echo > "$CLOUD/preempted"; exit 143', "exit 0", worker="0-1")
    assert main([*RUN, *kind, "--retries=0", "--then=delete", *TRAIN]) == 0
    assert (cloud.history, cloud.launches) == (["create", "delete"] * 2, [2, 2])


def test_a_host_that_vanishes_has_the_others_stopped_and_all_launched_again(cloud, capfd):
    cloud.plan("train", "exit 0")
    cloud.plan("kill -KILL $PPID", "exit 0", worker="0-1")
    assert main([*RUN, "--retries=0", "--then=keep", *TRAIN]) == 0
    assert (cloud.history, cloud.launches) == (["create"], [2, 2]) and "saved" in capfd.readouterr().out


@pytest.mark.parametrize(("status", "launches"), [(1, 2), (2, 1)])
def test_failures_are_tried_a_few_times_and_bad_input_once(cloud, capfd, status, launches):
    cloud.plan(*[f"echo the cause; exit {status}"] * 3)
    assert main([*RUN, "--retries=1", "--then=delete", *TRAIN]) == status
    assert (cloud.history, cloud.launches) == (["create", "delete"], [launches] * 2)
    assert "the cause" in capfd.readouterr().out


def test_a_child_that_outlives_the_command_does_not_keep_the_tpu(cloud):
    cloud.plan("sleep 120 & exit 1")
    assert main([*RUN, "--retries=0", "--then=delete", *TRAIN]) == 1
    assert cloud.history == ["create", "delete"]


def test_an_install_that_fails_does_not_keep_the_tpu_for_ever(cloud):
    Path("broken").touch()
    assert main([*RUN, "--retries=1", "--then=delete", *TRAIN]) == 1
    assert (cloud.history, cloud.launches, len(cloud.calls("scp"))) == (["create", "delete"], [], 2)


def test_errors_of_gcloud_in_the_queue_and_at_the_end_leave_no_tpu_behind(cloud):
    cloud.script(list=[None, *["error", "error", "WAITING_FOR_RESOURCES"] * 2, "ACTIVE"], delete=["error"])
    assert main([*RUN, "--then=delete", *TRAIN]) == 0
    assert cloud.launches == [1, 1] and not Path("tpu.json").exists()


@pytest.mark.parametrize("is_ours", [True, False])
def test_workers_that_never_answer_are_deleted_only_if_nothing_can_be_running(cloud, is_ours):
    assert is_ours or main(["create", *RUN[1:]]) == 0
    cloud.script(ssh=["error"] * 3)
    assert main([*RUN, "--then=delete", *TRAIN]) == 1
    assert cloud.history == ["create", *["delete"] * is_ours]


def test_a_tpu_that_someone_deletes_is_not_rented_again(cloud, capfd):
    cloud.script(list=[None, "WAITING_FOR_RESOURCES", "deleted"])
    assert main([*RUN, "--then=delete", *TRAIN]) == 2
    assert cloud.history == ["create"] and "deleted from elsewhere" in capfd.readouterr().err


def test_a_command_that_hangs_is_stopped_and_one_that_prints_is_not(cloud, caplog):
    supervisor.time.monotonic = itertools.count(step=20 * 60).__next__  # At each look.
    cloud.plan("for i in {1..100}; do echo step; sleep 0.02; done; echo > $CLOUD/printed; train")
    assert main([*RUN, "--retries=0", "--then=delete", *TRAIN]) == 1
    assert Path("printed").exists() and cloud.history == ["create", "delete"]
    assert "no output for 120 minutes" in caplog.text


def test_interruptions_without_end_become_failures(cloud, monkeypatch):
    monkeypatch.setattr(supervisor, "_MOST_INTERRUPTIONS", 1)
    cloud.plan(*["exit 143"] * 3)
    assert main([*RUN, "--retries=0", "--then=delete", *TRAIN]) == 1
    assert (cloud.history, cloud.launches) == (["create", "delete"], [2, 2])


def test_step_by_step_and_watching_again_through_errors_of_gcloud(cloud, capfd, caplog):
    caplog.set_level(logging.INFO)
    cloud.plan('for i in {1..1500}; do [ "$(<"$CLOUD/script.json")" != \'{"list": []}\' ] || exit 0; sleep 0.04; done')
    assert main(["create", *RUN[1:]]) == main(["install", *PLACE]) == main(["launch", *PLACE, *TRAIN]) == 0
    assert main(["status", *PLACE]) == 0 and "running on 2 worker(s)" in capfd.readouterr().out
    assert main([*RUN, "--then=delete", "--", "doctor"]) == 2 and "another command" in capfd.readouterr().err
    assert main([*RUN, "--accelerator-type=v4-8", "--then=delete", *TRAIN]) == 2
    assert "is a v5litepod-16" in capfd.readouterr().err
    cloud.script(list=[None, "error", "error"])
    assert main([*RUN, "--then=delete", *TRAIN]) == 0
    assert (cloud.history, cloud.launches) == (["create", "delete"], [1, 1]) and "running already" in caplog.text


@pytest.mark.parametrize(
    ("kind", "state", "status", "message"), [([], "FAILED", 1, "no quota"), (["--no-queue"], "STOPPED", 2, "stopped")]
)
def test_a_tpu_that_will_not_come_is_reported_and_left_alone(cloud, capfd, kind, state, status, message):
    cloud.script(list=[None, state])
    assert main([*RUN, *kind, "--then=delete", *TRAIN]) == status
    assert message in capfd.readouterr().err and cloud.history == ["create"]


def test_a_dry_run_prints_commands_that_a_shell_reads_back_and_runs_none(cloud, capfd):
    words = ["train", "--gin.A=it's $HOME"]
    assert main([*RUN, "--dry-run", "--then=delete", "--create-flag=--tags=a b", "--", *words]) == 0
    commands = list(map(shlex.split, capfd.readouterr().out.splitlines()))
    assert [one[4] for one in commands] == ["list", "create", "scp", "ssh", "ssh", "ssh", "ssh", "delete"]
    assert "--tags=a b" in commands[1] and not cloud.calls()
    (started,) = (word for word in commands[4] if word.startswith("--command="))
    assert shlex.split(started)[-2:] == words


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "train", "--gin.MODEL_DIR=runs/first"], "lost with it"),
        (["--", "train", "--gin.MODEL_DIR", "~/first"], "lost with it"),
        (["--", "lamda", "train"], "the words that follow"),
        ([], "the words that follow"),
        (["--accelerator-type=v5e-16", *TRAIN], "v5litepod-N"),
        (["--slices=2", "--no-queue", *TRAIN], "needs a queued resource"),
        (["--copy=absent.gin", *TRAIN], "absent.gin"),
        (["--copy=..", *TRAIN], "below the working folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_rented(cloud, capfd, words, message):
    assert main([*RUN, "--then=delete", *words]) == 2
    assert message in capfd.readouterr().err and not cloud.calls()


def test_the_archive_holds_what_a_wheel_is_built_from(tmp_path):
    with tarfile.open(workers.pack(tmp_path, [])) as archive:
        names = set(archive.getnames())
    needed = ["setup.py", "README.md", "tasks/mixtures.py", "gin_configs/hardware/v5e.gin", "lamda_jax/cli/main.py"]
    assert names >= {"worker.sh", *(f"source/{name}" for name in needed)}
    assert not any(name.endswith(".pyc") for name in names)
