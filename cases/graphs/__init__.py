"""Graphs built from the operators' own strategies: fusable chains, layouts, quantized groups and random ones."""
