"""The one way in which gpuyard itself signs in to Google and calls its APIs."""
