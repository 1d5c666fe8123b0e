"""The native runner: its C++ sources, and how they are built."""
