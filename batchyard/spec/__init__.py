"""Stack and job files: their models, loading, checks and error messages."""
