"""What claims need that is not the training of a classifier.

Each function takes a `Setup` and yields readings. They run on one thread, with seeded streams.
"""
