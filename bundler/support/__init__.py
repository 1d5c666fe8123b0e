"""What every layer needs: samples, warnings, progress and printable text."""
