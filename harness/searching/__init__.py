"""The search of one operator on one backend: its cases, their causes, and the findings."""
