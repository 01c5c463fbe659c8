"""The types of what a run's `summary.json` holds. Commands make them, and reports read them."""
