"""What the compiled training step holds. Nothing is run."""

import collections
import dataclasses
import functools
import math
import re

import jax
import pytest

from lamda_jax.model.execution import Execution
from lamda_jax.model.sharding import sharding
from lamda_jax.training.objective import NextToken
from lamda_jax.training.optimizers import Optimizer
from lamda_jax.training.step import Learner
from tests.model.meshes import MIXED, ONE
from tests.samples import LAMDA, packed_batch


def step_and_arguments(config, execution, rows, length):
    learner, layout = (Learner(config, Optimizer(), NextToken(), execution, 1), sharding(execution.mesh, "rows"))
    batch = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=layout), packed_batch(0, rows, length)
    )
    return learner.step, (learner.abstract_state, batch, learner.rate(0))


def compiled(*shape):
    step, arguments = step_and_arguments(*shape)
    return step.lower(*arguments).compile()


def test_memory_is_linear_in_length_and_never_holds_all_scores_or_logits():
    config = dataclasses.replace(LAMDA, vocab_size=4096)
    short, long = (compiled(config, ONE, 1, length) for length in (2048, 16384))
    assert long.memory_analysis().temp_size_in_bytes < 8 * short.memory_analysis().temp_size_in_bytes
    shapes = set(re.findall(r"\w\[([\d,]+)\]", long.as_text()))
    largest = max(math.prod(map(int, shape.split(","))) for shape in shapes)
    assert largest < 16384 * 4096 / 4  # A quarter of all logits, and a sixteenth of one head's scores.


def test_no_device_holds_activations_of_the_whole_batch():
    text = on_a_mesh(4, 512).as_text()
    assert re.search(r"f32\[2,256,40\]", text) and not re.search(r"f32\[8,256,\d\d+\]", text)


def test_the_partitioner_never_falls_back_on_replicating_with_replicas_and_shards(capfd):
    compiled(LAMDA, MIXED, 8, 72)
    assert "Involuntary full rematerialization" not in capfd.readouterr().err


@functools.cache
def on_a_mesh(heads, chunk):
    config = dataclasses.replace(LAMDA, num_heads=heads)
    return compiled(config, dataclasses.replace(MIXED, head_chunk=chunk), 8, 256)


def collectives(program):
    """How many of each kind there are, by how many loops they stand in."""
    found = re.findall(
        r" (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\((.*)", program.as_text()
    )
    return collections.Counter((kind, rest.count("while/body")) for kind, rest in found)


def test_collectives_do_not_grow_with_heads_or_chunks():
    few, many = collectives(on_a_mesh(4, 512)), collectives(on_a_mesh(16, 16))
    assert few == many
    assert max(loops for _, loops in many) == 1  # The loop over layers, and none within it.


@pytest.mark.parametrize(("platform", "dtype"), [("tpu", "bfloat16"), ("cuda", "float32")])
def test_the_step_lowers_for_accelerators(platform, dtype, monkeypatch):
    monkeypatch.setattr(Execution, "on_cpu", False)
    step, arguments = step_and_arguments(LAMDA, dataclasses.replace(MIXED, dtype=dtype), 8, 600)
    exported = jax.export.export(step, platforms=[platform])(*arguments)
    products = re.findall(r"stablehlo.dot_general.*", exported.mlir_module())
    assert exported.nr_devices == 8 and products
    for product in products:  # Accelerators round float32 unless told not to.
        assert ("HIGHEST" if dtype == "float32" else "xbf16>, ") in product
