"""Where recipes become code that a stock runtime can run."""
