"""Training the claim matcher: `python -m veristream.training.claims DATA FOLDER`."""
