"""Executions on the eight simulated devices, or on the first alone."""

import jax
import numpy as np
from jax.sharding import Mesh

from lamda_jax.model.execution import Execution
from lamda_jax.model.sharding import MESH_AXES, MeshShape


class OneDevice(MeshShape):
    def build(self):
        return Mesh(np.array(jax.devices()[:1]).reshape(1, 1, 1), MESH_AXES)


ONE = Execution(mesh_shape=OneDevice())
MIXED = Execution(mesh_shape=MeshShape(2, 2, 2))
