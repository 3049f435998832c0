"""The edits that what exists at Google cannot take."""
