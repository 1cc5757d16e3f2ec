import jax
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, NamedSharding, PartitionSpec

from lamda_jax.model.matmul import dense


@pytest.mark.parametrize(("platform", "barriers", "summed_as"), [("cpu", 6, "f32"), ("tpu", 0, "bf16")])
def test_products_take_the_form_of_their_own_devices_and_not_this_machines(platform, barriers, summed_as):
    mesh = AbstractMesh((2,), ("data",), abstract_device=AbstractDevice(platform, None, platform))
    x = jax.ShapeDtypeStruct((8, 8), "bfloat16", sharding=NamedSharding(mesh, PartitionSpec()))
    step = jax.jit(jax.value_and_grad(lambda x, weight: dense(x, weight).sum(), argnums=(0, 1)))
    text = step.trace(x, x).lower(lowering_platforms=(platform,)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert text.count("optimization_barrier") == barriers
    assert len(products) == 3 and all(line.endswith(f"x{summed_as}>") for line in products)
