"""Baton, which trains GPT-style models. This package holds its command, which `__main__` starts."""
