"""One codec per format. Each is imported on first use, which keeps startup short."""
