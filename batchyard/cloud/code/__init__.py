"""A job's code: which files it is, their hash, and the archive that goes to the nodes."""
