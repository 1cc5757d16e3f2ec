"""The files that a LaMDA export carries. They are copied, never imported here, and need only transformers."""
