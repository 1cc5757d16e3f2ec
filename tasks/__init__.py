"""SeqIO sources, tasks and mixtures."""
