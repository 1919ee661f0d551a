"""Code that the settings name: copying it, running the copy, comparing copies, and reporting its errors."""
