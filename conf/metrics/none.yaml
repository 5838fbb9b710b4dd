# No extra metrics, only those that the model logs itself.
