"""Recipes as YAML. Installed as `frcnn.experiments`, so that their names work from any folder."""
