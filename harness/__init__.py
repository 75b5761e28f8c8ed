"""Runs cases on backends and judges them. The Python API is in `epconform.harness.api`."""
