"""A user's pictures: their folder, and how each is decoded."""
