import json

import numpy as np
import pytest

from lamda_jax.cli.main import main
from lamda_jax.dialog.tuning.calibration import threshold_for_recall
from lamda_jax.dialog.tuning.objective import WritingAndChoosing
from lamda_jax.model.decoder import Decoder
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
