"""The model folder: how it is written and read, and one module for each format version."""
