"""Methods that keep a memory of old examples."""
