"""The groups of settings, as frozen dataclasses. docs/settings.md is generated from their docstrings."""
