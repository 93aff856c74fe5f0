"""What lets any net say that an input resembles no known class."""
