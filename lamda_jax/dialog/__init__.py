"""LaMDA the dialog agent: ratings, ranking, tools and research."""
