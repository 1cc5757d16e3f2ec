"""`lamda demo`: every stage of the library, on a small generated corpus."""
