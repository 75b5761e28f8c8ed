"""A whole run, on pytest and xdist: its plan, its tests and its folder."""
