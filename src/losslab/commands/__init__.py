"""One module a verb. Each has `main(arguments)`."""
