"""Linear algebra and scalings that the models share. None of it needs torch."""
