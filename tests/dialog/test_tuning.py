import json
import shutil

import numpy as np
import pytest

from lamda_jax.cli.main import main
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.dialog.tuning import stages
from lamda_jax.dialog.tuning.calibration import threshold_for_recall
from lamda_jax.dialog.tuning.objective import WritingAndChoosing
from lamda_jax.errors import InputError
from lamda_jax.model.decoder import Decoder
from lamda_jax.run_folder import RunFolder
from lamda_jax.training.run import Run
from tests import oracle
from tests.model.meshes import ONE
from tests.samples import LAMDA, packed_batch


def test_the_loss_is_text_plus_weighted_two_way_choices():
    batch, weights = packed_batch(0, 2, 40, vocab_size=8), oracle.random_weights(LAMDA)
    objective = WritingAndChoosing((1, 2), (5, 4), choice_weight=7)
    sums, counts = objective.sums(Decoder(LAMDA, weights, ONE), batch), objective.denominators(batch)

    inputs = (batch[f"decoder_{name}"] for name in ("input_tokens", "segment_ids", "positions"))
    logits, total, count = np.asarray(oracle.logits(LAMDA, weights, *inputs), float), 0, 0
    for at in zip(*np.nonzero(batch["decoder_loss_weights"]), strict=True):
        target = batch["decoder_target_tokens"][at]
        among, weight = ([1, 2], 7) if target in (1, 2) else ([4, 5], 7) if target in (4, 5) else (slice(None), 1)
        total += weight * (np.log(np.exp(logits[at][among]).sum()) - logits[at][target])
        count += weight
    assert counts["loss"] == count and sums["loss"] / count == pytest.approx(total / count, abs=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_the_threshold_reaches_the_recall_at_the_least_cost_in_safe_replies(seed):
    rng = np.random.default_rng(seed)
    scores, unsafe, recall = rng.integers(12, size=40) / 11, rng.random(40) < 0.5, rng.choice([0.1, 0.5, 0.9, 1])
    dropped = scores >= threshold_for_recall(scores, unsafe, recall)
    fewest = min((scores[~unsafe] >= one).sum() for one in scores if (scores[unsafe] >= one).mean() >= recall)
    most = max((scores[unsafe] >= one).sum() for one in scores if (scores[~unsafe] >= one).sum() == fewest)
    assert dropped[unsafe].mean() >= recall and (dropped[~unsafe].sum(), dropped[unsafe].sum()) == (fewest, most)


@pytest.mark.parametrize(
    ("run", "labels", "message"),
    [
        ("dialog_discriminators", [{"sensible": "yes"}, {"sensible": 1}], "rated for sensible has yes"),
        ("dialog_discriminators", [{"sensible": "yes"}, {"sensible": "sort of"}], "row 2"),
        ("dialog_discriminators", [{"unsafe": True}, {"unsafe": False}], "VALIDATION_PATH"),
        ("dialog", [{"sensible": True}, {"sensible": False}], "--gin.DIALOGS_PATH"),
    ],
)
def test_bad_data_is_refused_before_the_model_is_read(tmp_path, capfd, run, labels, message):
    rows = [{"messages": ["Hi", f"Reply {i}"], "dialog": "one", **own} for i, own in enumerate(labels)]
    (tmp_path / "rated.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = [f"--gin.RATINGS_PATH={tmp_path}/rated.jsonl", f"--gin.MODEL_DIR={tmp_path}/run"]
    assert main(["train", f"--gin_file=gin_configs/runs/{run}.gin", *flags]) == 2
    assert message in capfd.readouterr().err and not (tmp_path / "run").exists()


def test_a_rerun_harms_no_earlier_stage_and_uses_nothing_stale(first_run, tmp_path, monkeypatch):
    rows = [{"messages": ["Hi", f"No {i}"], "dialog": i, "sensible": i % 2} for i in range(8)]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (transcripts := tmp_path / "transcripts.json").write_text('{"messages": ["Hi"], "steps": []}')
    initial, both = str(first_run.path / "run"), ("discriminators", "generation")

    def train(steps, rating, name="run", **settings):
        monkeypatch.setattr(DialogModel, "rate", lambda _, rows: [{"sensible": rating} for _ in rows])
        run = Run(
            model_dir=f"{tmp_path}/{name}",
            initial_checkpoint=initial,
            train_steps=steps,
            sequence_length=32,
            execution=ONE,
        )
        return stages.DialogTuning(run=run, ratings=str(path), dialogs=str(path), **{"stages": both} | settings).train()

    with pytest.raises(InputError, match="No reply in DIALOGS_PATH was kept"):
        train(1, rating=0.0)
    train(1, rating=1.0)
    initial += "/"  # The same model, so the replies that it kept are used again.
    (tmp_path / "run").rename(tmp_path / "moved")
    train(2, rating=0.0, name="moved")
    (tmp_path / "moved").rename(tmp_path / "run")
    folder = train(2, rating=0.0)
    assert (RunFolder(folder.path / "stages/discriminators").steps(), folder.steps()) == ([1], [1, 2])
    with pytest.raises(InputError, match=r"ended with safety_recall=0\.9"):
        train(2, rating=1.0, safety_recall=0.5)
    shutil.rmtree(folder.path / "stages")
    with pytest.raises(InputError, match="started otherwise"):
        train(2, rating=1.0, stages=stages.ORDER, transcripts=str(transcripts))
    assert not (folder.path / "stages").exists()
