"""Daily work on a live stack: seeing it, reaching into it, running it and taking it down."""
