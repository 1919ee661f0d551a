"""Whole jobs, from paths and settings to saved results. The commands and the Python API both call these."""
