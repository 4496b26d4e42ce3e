"""The kinds of bound. Each takes typed settings and a data set, and returns typed evidence."""
