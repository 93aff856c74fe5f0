"""Statistics, metrics and the gate. They read saved scores, and never import torch."""
