"""The steps of scripts/results.py."""
