"""Cases as files: reading what users bring, and writing reproducers and corpora."""
