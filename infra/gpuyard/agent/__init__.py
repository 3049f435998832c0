"""The programs that run inside pods, and the record of a run, which they share with the client.

They use only the standard library. Those that run in the user's image work on Python 3.7; the keeper needs 3.9.
"""
