"""A small learner, its batches and its run."""

import dataclasses
from collections.abc import Callable

import jax

from lamda_jax.training.loop import Trainer
from lamda_jax.training.objective import NextToken
from lamda_jax.training.optimizers import Optimizer
from lamda_jax.training.run import Run
from lamda_jax.training.step import Learner
from tests.data.vocabularies import own
from tests.model.meshes import ONE
from tests.samples import LAMDA, packed_batch

# Wide enough that Adafactor factors the MLP's matrices.
CONFIG = dataclasses.replace(LAMDA, d_model=128, d_ff=136)
LEARNER = Learner(CONFIG, Optimizer(), NextToken(1e-4), ONE, train_steps=6)


@dataclasses.dataclass
class Batches:
    make: Callable = lambda step: packed_batch(step, 16, 24)
    batch_size: int = 16

    def read(self, step, rows):
        return jax.tree.map(lambda x: x[rows], self.make(step))


def trainer(folder, learner=LEARNER, reference=None, **settings):
    """Resumes what `folder` holds."""
    run = Run(model_dir=str(folder), **settings)
    description = run.fixed(learner.config) | {"abilities": []}
    state = run.open(learner, description, own(), lambda: learner.random_state(0))
    return Trainer(run, learner, state, reference)


def train(folder, until=6, batches=None, **settings):
    with trainer(folder, **settings) as one:
        one.advance(batches or Batches(), until)
    return one
