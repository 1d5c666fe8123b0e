"""Makes jobs, hands them to workers on devices, and reads the replies."""
