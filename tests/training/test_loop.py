import dataclasses
import os
import shutil
import signal
import weakref
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lamda_jax import claims, storage
from lamda_jax.errors import InputError, RunError, Stopped
from lamda_jax.loading import open_model
from lamda_jax.model.head import map_logits
from lamda_jax.run_folder import RunFolder
from lamda_jax.training import checkpoints
from lamda_jax.training.journal import read_metrics
from lamda_jax.training.keeping import Keep
from lamda_jax.training.objective import NextToken, Objective, hidden_states
from lamda_jax.training.optimizers import Optimizer, Schedule
from tests import oracle
from tests.data.corpora import snapshot
from tests.model.meshes import MIXED
from tests.samples import assert_close, packed_batch
from tests.training.learners import CONFIG, LEARNER, Batches, train, trainer


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"))


def assert_identical(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def losses(folder):
    return [(row["step"], row["loss"]) for row in read_metrics(folder)]


def batches_that(act, at):
    def make(step):
        batch = Batches().make(step)
        if step == at:
            act(batch)
        return batch

    return Batches(make)


def shown_by_tensorboard(folder):
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    return [(event.step, event.value) for event in events.Scalars("loss")]


@pytest.mark.parametrize("can_append", [True, False])
def test_a_run_that_crashed_resumes_as_if_unbroken(tmp_path, unbroken, can_append, monkeypatch):
    monkeypatch.setattr(storage, "is_remote", lambda path: not can_append)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, batches=batches_that(lambda batch: 1 / 0, at=5), keep=Keep(save_every=3))
    assert [step for step, _ in losses(tmp_path)] == [1, 2, 3, 4]  # Past the checkpoint.
    with (tmp_path / "metrics.jsonl").open("ab") as file:
        file.write(b'\n\0\0\0\n{"step": 5, "lo')
    assert_identical(train(tmp_path).state, unbroken.state)
    assert losses(tmp_path) == losses(unbroken.run.folder.path) == shown_by_tensorboard(tmp_path)
    assert [step for step, _ in losses(tmp_path)] == [1, 2, 3, 4, 5, 6]


def test_a_start_that_saved_nothing_leaves_no_trace(tmp_path, unbroken):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, batches=batches_that(lambda batch: 1 / 0, at=4))
    train(tmp_path, log_every=4)
    assert [step for step, _ in losses(tmp_path)] == [4, 6]
    assert len(list((tmp_path / "tensorboard").iterdir())) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_stops(tmp_path, unbroken, number):
    before = signal.getsignal(number)
    with pytest.raises(Stopped, match="saved at step 3"):
        train(tmp_path, batches=batches_that(lambda batch: os.kill(os.getpid(), number), at=2))
    assert signal.getsignal(number) == before
    resumed = train(tmp_path)
    assert resumed.run.folder.steps() == [3, 6]
    assert_identical(resumed.state, unbroken.state)


def test_a_checkpoint_moves_between_8_devices_and_1(tmp_path, unbroken):
    on_eight = dataclasses.replace(LEARNER, execution=MIXED)
    state = checkpoints.restore(unbroken.run.folder, 6, on_eight.abstract_state)
    assert state.weights["layers.up"].addressable_data(0).shape == (2, 64, 68)
    saved = trainer(tmp_path).run
    saver = checkpoints.Saver(saved.folder, saved.keep)
    saver.save(6, state, {})
    saver.close()
    assert_identical(trainer(tmp_path).state, unbroken.state)
    model = open_model(tmp_path)
    assert_identical({name: model.read(name, ()) for name in state.weights}, unbroken.state.weights)


def test_the_last_steps_are_kept_and_those_saved_for_good(tmp_path):
    folder = train(tmp_path, until=7, keep=Keep(save_every=1, last=2, every=3)).run.folder
    assert folder.steps() == [3, 6, 7]
    train(tmp_path, until=9, keep=Keep(last=1))
    assert folder.steps() == [3, 6, 9]


@pytest.mark.parametrize("at", [2, 3])
def test_a_non_finite_loss_stops_the_run_and_is_not_saved(tmp_path, unbroken, at):
    poisoned = batches_that(lambda batch: batch["decoder_loss_weights"].fill(np.nan), at)
    with pytest.raises(RunError, match=rf"loss is nan at step {at + 1}.*step 2 is intact"):
        train(tmp_path, batches=poisoned, keep=Keep(save_every=2, last=1))
    assert_identical(train(tmp_path).state, unbroken.state)


def test_weights_that_the_last_update_ruined_are_not_saved(tmp_path):
    train(tmp_path, until=1)
    optimizer = Optimizer(schedule=Schedule(peak=1e25))
    with pytest.raises(RunError, match=r"weights is inf at step 2.*step 1 is intact"):
        train(tmp_path, 2, learner=dataclasses.replace(LEARNER, optimizer=optimizer), keep=Keep(last=1))


def test_a_save_that_fails_in_the_background_fails_the_run(tmp_path, monkeypatch, caplog):
    async def fail(*arguments, **options):
        raise OSError("No space left on device")

    train(tmp_path, until=1)
    monkeypatch.setattr("orbax.checkpoint._src.path.atomicity.AtomicRenameTemporaryPath.finalize", fail)
    with pytest.raises(RunError, match=r"No space left on device.*step 1 is intact"):
        train(tmp_path, until=1000, keep=Keep(every=2, last=1))
    assert "Traceback" not in caplog.text


def test_a_damaged_checkpoint_is_named(tmp_path):
    train(tmp_path, until=1)
    for file in (tmp_path / "checkpoints/1/weights").rglob("d/*"):
        file.write_bytes(b"")
    with pytest.raises(InputError, match=r"Cannot restore .*checkpoints/1"):
        train(tmp_path)
    with pytest.raises(InputError, match="is damaged"):
        open_model(tmp_path).read("embedding", ())


def largest(folder):
    return max(folder.glob("ocdbt.process_0/d/*"), key=lambda file: file.stat().st_size)


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


DAMAGE = {
    "cut weights": lambda step: cut(largest(step / "weights")),
    "a flipped bit": lambda step: flip_a_bit(largest(step / "weights")),
    "no optimiser": lambda step: shutil.rmtree(step / "state"),
    "cut notes": lambda step: cut(step / "notes/metadata"),
    "no mark": lambda step: (step / "commit_success.txt").unlink(),
}


@pytest.fixture(scope="module")
def two_checkpoints(tmp_path_factory):
    return train(tmp_path_factory.mktemp("two"), until=5, keep=Keep(save_every=4)).run.folder.path


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_latest_checkpoint_is_set_aside(tmp_path, two_checkpoints, unbroken, damage, caplog):
    shutil.copytree(two_checkpoints, tmp_path, dirs_exist_ok=True)
    DAMAGE[damage](tmp_path / "checkpoints/5")
    before = sorted(snapshot(tmp_path / "checkpoints/5").values())
    resumed = train(tmp_path, keep=Keep(last=1))
    assert_identical(resumed.state, unbroken.state)
    assert losses(tmp_path) == losses(unbroken.run.folder.path) and resumed.run.folder.steps() == [6]
    assert sorted(snapshot(tmp_path / "checkpoints/5.damaged").values()) == before
    assert "Step 5 is set aside" in caplog.text


def test_a_damaged_state_leaves_the_devices_before_the_one_before_is_read(tmp_path, two_checkpoints, monkeypatch):
    shutil.copytree(two_checkpoints, tmp_path, dirs_exist_ok=True)
    DAMAGE["a flipped bit"](tmp_path / "checkpoints/5")
    read, checksum = [], checkpoints._checksum

    def noting(state):
        assert all(earlier() is None for earlier in read)
        read.append(weakref.ref(state.weights["embedding"]))
        return checksum(state)

    monkeypatch.setattr(checkpoints, "_checksum", noting)
    assert checkpoints.restore_latest(RunFolder.at(tmp_path), LEARNER.abstract_state).step == 4 and len(read) == 2


@pytest.mark.parametrize("error", [ValueError("UNAVAILABLE: try again"), PermissionError("Forbidden")])
def test_storage_that_is_away_sets_nothing_aside(tmp_path, two_checkpoints, monkeypatch, error):
    shutil.copytree(two_checkpoints, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr("orbax.checkpoint.PyTreeCheckpointHandler.restore", mock.Mock(side_effect=error))
    with pytest.raises(RunError, match=r"Cannot restore .*checkpoints/5"):
        train(tmp_path)
    assert RunFolder.at(tmp_path).steps() == [4, 5] and not list(tmp_path.glob(".claim*"))


@pytest.mark.parametrize(("best_is", "best"), [("lowest", 2), ("highest", 1)])
def test_the_best_step_is_saved_and_stays_through_a_resume(tmp_path, best_is, best):
    def evaluate(step, weights):
        return {"validation/a/loss": [9, 4, 1, 6, 5][step - 1], "validation/b/loss": [9, 1, 6, 6, 5][step - 1]}

    for until in (3, 5):
        with trainer(tmp_path, keep=Keep(last=1, best_is=best_is), evaluate_every=1) as one:
            one.evaluate = evaluate
            one.advance(Batches(), until)
        assert one.run.folder.steps() == [best, until]


def test_a_signal_during_the_last_save_still_ends_the_job(tmp_path):
    with pytest.raises(Stopped, match="saved at step 1"), trainer(tmp_path) as one:
        one.advance(Batches(), 1)
        os.kill(os.getpid(), signal.SIGTERM)


def test_a_run_that_has_lost_its_folder_writes_no_more(tmp_path, monkeypatch):
    def pause_while_another_takes_over(batch):
        next(tmp_path.glob(".claim*")).unlink()
        monkeypatch.setattr(claims, "LEASE_SECONDS", 0)

    with pytest.raises(RunError, match="lost its claim"):
        train(tmp_path, batches=batches_that(pause_while_another_takes_over, at=3))
    assert [step for step, _ in losses(tmp_path)] == [1, 2] and not list(tmp_path.glob("checkpoints/*"))


def test_a_profile_holds_the_chosen_steps(tmp_path):
    train(tmp_path, until=5, profile_steps=(2, 3))
    (file,) = tmp_path.glob("tensorboard/plugins/profile/steps-2-3/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(file)).planes
    events = [event for plane in planes for line in plane.lines for event in line.events if event.name == "train"]
    assert sorted(int(dict(event.stats)["step_num"]) for event in events) == [2, 3]


def test_another_batch_source_compiles_nothing(tmp_path, caplog):
    with trainer(tmp_path) as one:
        one.advance(Batches(), 2)
        with jax.log_compiles():
            one.advance(Batches(lambda step: packed_batch(100 + step, 16, 24)), 4)
            assert "ompil" not in caplog.text
            jax.jit(lambda x: x + 1)(0)
            assert "ompil" in caplog.text
    assert one.run.folder.steps() == [2, 4]


class Anchored(Objective):
    """Learns one batch, and on another stays near a reference, by a multiplier that grows with the drift."""

    def denominators(self, batch):
        return {term: batch[term]["decoder_loss_weights"].sum() for term in ("learn", "drift")}

    def sums(self, model, batch, state, reference):
        both = [(one.head, hidden_states(one, batch["drift"])) for one in (model, reference)]
        drift = map_logits(lambda own, theirs: jnp.mean((own - theirs) ** 2), both)
        return {
            "learn": NextToken().sums(model, batch["learn"])["loss"],
            "drift": (drift * batch["drift"]["decoder_loss_weights"]).sum(),
        }

    def coefficients(self, state):
        return {"learn": 1.0, "drift": state["multiplier"]}

    def initial_state(self):
        return {"multiplier": 0.5}

    def next_state(self, state, means):
        return {"multiplier": state["multiplier"] + means["drift"]}


class Largest(Anchored):
    combines_gradients = True

    def combine(self, gradients, state):
        return jax.tree.map(jnp.maximum, gradients["learn"], gradients["drift"])


PAIRS = Batches(lambda step: {"learn": packed_batch(step, 4, 24), "drift": packed_batch(9, 4, 10)}, 4)
REFERENCE = oracle.random_weights(CONFIG, seed=1)


@jax.jit
def dense_terms(weights, batch):
    def learn(weights):
        return oracle.summed_loss(CONFIG, weights, batch["learn"]) / batch["learn"]["decoder_loss_weights"].sum()

    def drift(weights):
        rows = batch["drift"]
        own, theirs = (
            oracle.logits(CONFIG, w, rows["decoder_input_tokens"], rows["decoder_segment_ids"])
            for w in (weights, REFERENCE)
        )
        return jnp.average(((own - theirs) ** 2).mean(-1), weights=rows["decoder_loss_weights"])

    return jax.value_and_grad(learn)(weights), jax.value_and_grad(drift)(weights)


def test_an_objective_with_two_batches_a_reference_and_state(tmp_path):
    settings = {"learner": dataclasses.replace(LEARNER, objective=Anchored()), "reference": REFERENCE}
    whole = train(tmp_path / "whole", 3, PAIRS, **settings)
    train(tmp_path / "broken", 1, PAIRS, **settings)
    assert_identical(train(tmp_path / "broken", 3, PAIRS, **settings).state, whole.state)

    rows = read_metrics(tmp_path / "broken")
    assert whole.state.objective["multiplier"] == pytest.approx(0.5 + sum(row["drift"] for row in rows))
    (learn, d_learn), (drift, d_drift) = dense_terms(LEARNER.random_state(0).weights, PAIRS.make(0))
    norm = np.sqrt(sum(np.sum((np.asarray(d_learn[n]) + 0.5 * np.asarray(d_drift[n])) ** 2) for n in d_learn))
    assert_close([rows[0]["loss"], rows[0]["gradient_norm"]], [learn + 0.5 * drift, norm])


def test_an_objective_combines_whole_gradients_and_not_each_microbatchs():
    learner = dataclasses.replace(LEARNER, objective=Largest(), microbatches=2)
    state = LEARNER.random_state(0)._replace(objective={"multiplier": 0.5})
    gradients, _ = jax.jit(learner.gradients)(state, PAIRS.make(0), REFERENCE)
    (_, d_learn), (_, d_drift) = jax.device_get(dense_terms(state.weights, PAIRS.make(0)))
    assert_close(gradients, {name: np.maximum(d_learn[name], 0.5 * d_drift[name]) for name in d_learn})
