"""Pure tensor maths, with no knowledge of models, tasks or files."""
