"""Phantoms and references that owe nothing to the code that they check. The tests use them too."""
