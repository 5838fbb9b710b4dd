# Pictures as they are.
