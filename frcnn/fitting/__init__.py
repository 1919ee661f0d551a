"""Fitting a recipe to a dataset, by a few rules on the survey of its training split."""
