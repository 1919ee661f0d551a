"""Studies: paired runs of several arms, and what their differences show."""
