"""A fitted model and its folder. Internal; it imports no training code."""
