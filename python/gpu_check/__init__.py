"""Settles whether Baton is right on a GPU, and how fast it is. It needs only the driver and PyTorch."""
