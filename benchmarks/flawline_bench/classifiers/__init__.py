"""`make classifiers`: the tables in docs/classifier-figures.md."""
