"""The groups of settings, as frozen dataclasses. docs/settings.md describes each setting."""
