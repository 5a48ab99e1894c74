"""What a fit shows to people: suspects, the summary in words, and the report. Internal."""
