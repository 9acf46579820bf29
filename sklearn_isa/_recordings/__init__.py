"""SlidingWindow: a result for every step of a long recording."""
