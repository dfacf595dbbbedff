"""What a stored model says about itself."""
