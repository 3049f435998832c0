"""Reads the user's folders of code: which files are sent, their hash, and their archive."""
