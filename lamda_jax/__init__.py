"""LaMDA, Self-Correct and TOFU on one JAX stack."""

import os

# etils reads this on first use. Without it, a path imports TensorFlow wherever that is installed.
os.environ.setdefault("EPATH_USE_TF", "0")
