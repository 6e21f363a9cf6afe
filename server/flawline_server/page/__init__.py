"""The page that shows the journal in a browser."""
