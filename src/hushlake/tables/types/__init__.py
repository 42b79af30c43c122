"""Infer column types, parse text into them, and format typed values as text."""
