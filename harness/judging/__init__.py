"""From a case and a started backend to a verdict."""
