"""The steps of `fit`, and their result. Start with `fit.py`."""
