"""Learning to name defects from a folder for each class, after Arikan, Varanasi and Stricker (2019)."""
