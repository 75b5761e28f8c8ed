"""Which backends there are, and how each gets an environment in which it runs."""
