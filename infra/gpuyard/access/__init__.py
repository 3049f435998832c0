"""Reaches what runs: status, logs, shells, web pages, files and problems, in pods and on plain machines."""
