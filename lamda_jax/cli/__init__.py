"""The `lamda` command: argument parsing and printing."""
