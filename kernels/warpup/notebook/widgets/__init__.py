"""The base of every widget, and those that serve any kernel. A chapter's own are in its lesson."""
