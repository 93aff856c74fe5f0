"""Self-contained HTML reports. Nothing here imports torch."""
