"""TorchScript's files: the zip archive and the lite flatbuffer."""
