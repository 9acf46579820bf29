"""The fitted model as numpy arrays, and the migrations of its stored form."""
