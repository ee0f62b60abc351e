"""Moving variables to another process as pickles."""
