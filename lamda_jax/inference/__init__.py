"""The one inference engine. Whatever sequences have in common is computed once and stored once."""
