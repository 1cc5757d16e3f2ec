"""The one trainer: objectives, the step, the loop and what a run stores."""
