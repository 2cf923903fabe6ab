"""What a server runs from: an image, or a Python environment from a wheel or from source."""
