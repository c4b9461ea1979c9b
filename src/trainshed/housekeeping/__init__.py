"""Listing, renaming and deleting runs, and freeing the space that they take."""
