"""A real browser, for the HTML reports."""

import os
import subprocess


def browse(page, action):
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={page}.user"]
    flags += ["--window-size=1000,1200", *["--no-sandbox"] * (os.geteuid() == 0)]
    words = ["chromium", *flags, action, page.as_uri()]
    return subprocess.run(words, capture_output=True, text=True, check=True, timeout=120).stdout
