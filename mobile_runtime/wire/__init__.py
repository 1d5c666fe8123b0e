"""The records that cross a process boundary: jobs, replies and saved results."""
