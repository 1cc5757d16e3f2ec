"""Hugging Face and T5X, in and out."""
