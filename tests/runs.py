"""A folder with a corpus, a token store and a gin file, from which small runs start."""

import dataclasses
import shutil
from pathlib import Path

from lamda_jax.configuration import configure
from lamda_jax.training.journal import read_metrics
from tests.data.corpora import prepare_here, write_corpus

SMALL_RUN = """
include 'gin_configs/runs/pretrain.gin'
TRAIN_STEPS = 6
SEQUENCE_LENGTH = 48
Corpus.workers = 1
Keep.save_every = 2
"""
SMALL_MODEL = """
include 'gin_configs/models/tiny.gin'
VOCAB_SIZE = 600
ModelConfig:
  d_model = 40
  head_dim = 6
  d_ff = 56
"""


@dataclasses.dataclass(frozen=True)
class Workspace:
    path: Path

    @classmethod
    def create(cls, path):
        prepare_here(write_corpus(path / "corpus"), path / "store")
        (path / "model.gin").write_text(SMALL_MODEL)
        (path / "run.gin").write_text(SMALL_RUN)
        return cls(path)

    def copy_to(self, path):
        return Workspace(shutil.copytree(self.path, path, dirs_exist_ok=True))

    def _settings(self, bindings, run, model):
        folders = {"MODEL_DIR": run, "CORPUS_DIR": "corpus", "STORE_DIR": "store"}
        files = [str(self.path / name) for name in ("model.gin", "run.gin")[not model :]]
        return files, [*(f"{macro}={self.path / name}" for macro, name in folders.items()), *bindings]

    def job(self, *bindings, run="run", model=True):
        return configure(*self._settings(bindings, run, model))

    def flags(self, *bindings, run="run", model=True):
        files, bindings = self._settings(bindings, run, model)
        return [f"--gin_file={file}" for file in files] + [f"--gin.{binding}" for binding in bindings]

    def column(self, name, run="run"):
        return {row["step"]: row[name] for row in read_metrics(self.path / run) if name in row}
