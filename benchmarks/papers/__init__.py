"""One script per paper: its claim, at a size that two cores can run."""
