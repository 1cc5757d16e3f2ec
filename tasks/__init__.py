"""SeqIO sources, tasks and mixtures. Importing this registers LaMDA's, for a user's own mixture to name."""

from lamda_jax.data.catalogs import keep_tensorflow_to_itself

keep_tensorflow_to_itself()

from lamda_jax.tasks.pretraining import bind  # noqa: E402

__all__ = ["bind"]
