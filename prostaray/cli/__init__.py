"""The command line. A module for each command parses its options and prints its results."""
