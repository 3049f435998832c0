"""The organisation's policies: what a stack asks of them, what Google says they are, and what follows."""
