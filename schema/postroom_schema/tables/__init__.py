"""The tables, with one module for each subject. A test checks that the migrations produce exactly these."""
