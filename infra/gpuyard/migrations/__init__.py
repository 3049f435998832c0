"""What is needed to read the states, records and publications of earlier releases."""
