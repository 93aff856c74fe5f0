"""Published image data sets, read in the layouts in which they are published."""
