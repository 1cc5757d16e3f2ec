"""The gin files that ship with the package."""
