"""Methods for a large first task and many small steps, and Merge-and-Bound, which was published on them."""
