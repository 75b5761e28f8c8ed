"""What a run records, and everything that is read from those records. Nothing here runs a case."""
