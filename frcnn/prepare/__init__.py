"""From a recipe and a dataset to a `Job`, once. Every command that reads data begins here."""
