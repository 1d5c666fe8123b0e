"""The built-in lossless encodings, one to a file. `inflaters.search` tries them.

Each takes an array and `inner`, which finds recipes for the simpler arrays that it leaves over.
It returns None if the array is not of its kind. Arrays have no axes of size 1, and are uint8,
int8 to int64, float32 or float64.
"""
