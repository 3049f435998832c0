"""Work on all members of a job at once, be they pods or plain machines. Only the transport differs."""
