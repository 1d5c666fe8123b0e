"""Where a worker runs: here in Python, here natively, or through adb or ssh."""
