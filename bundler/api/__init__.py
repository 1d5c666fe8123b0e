"""One file for each job. The command line and the Python functions both call these."""
