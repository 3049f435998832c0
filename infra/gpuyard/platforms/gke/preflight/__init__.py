"""Asks Google what no offline check can know: policies, quotas, versions and today's zones."""
