"""Tables and plots of a run or a sweep."""
