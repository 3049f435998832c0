"""Turns a stack's spec into a draft plan by filling in every default, and estimates its cost."""
