"""The readable schema, a module per subject. A test holds the migrations equal to it."""
