"""The kinds of exercise, and their marking. The exercises themselves are in the lessons."""
