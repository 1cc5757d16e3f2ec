"""Teaching a model to rate, to reply and to research."""
