"""Decides what is deleted, what is kept, and when. It is pure: it reads a plan and a state, and touches nothing."""
