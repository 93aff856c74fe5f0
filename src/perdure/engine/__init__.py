"""The one training loop, the step that runs a plan, and the update that wraps a step in the probe and the gate."""
