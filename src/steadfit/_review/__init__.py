"""The review page: which row to ask for, the file of answers, and the local server."""
