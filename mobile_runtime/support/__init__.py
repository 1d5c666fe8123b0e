"""What every layer needs: files, limits, wording and the FlatBuffers reader."""
