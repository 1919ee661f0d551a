"""Code that the settings name: importing it, identifying it, and reporting its errors."""
