"""Boxes on images, fonts and tables."""
