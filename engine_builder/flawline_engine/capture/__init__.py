"""Telling a fresh, usable scan of the part from a picture that could not show a defect, and so looks clean.

`rows`, `columns` and `texture` measure a scan. `limits` learns from good scans what they may measure, `checks` holds a
scan against that, and `recent` holds it against the parts before it.
"""
