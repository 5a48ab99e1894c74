"""The steps of `fit`, one file each, and the training of the learners. Internal."""
