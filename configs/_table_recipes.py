"""The fields in which the variants of `table` differ. docs/results/tables.md says how they were chosen."""

# Folders were made with these, and the command recognises them by it, so never change them.
FIRST = {
    "model.hidden": (64, 64),
    "prior.optimizer": "sgd",
    "prior.learning_rate": 0.05,
    "prior.schedule": "cosine",
    "prior.weight_decay": 0.0,
    "prior.batch_size": 256,
}
# It has no dropout, which would rule out a user's own model.
LATEST = {
    "model.hidden": (128, 128),
    "prior.optimizer": "adam",
    "prior.learning_rate": 0.01,
    "prior.schedule": "warmup_cosine",
    "prior.weight_decay": 0.1,
    "prior.batch_size": 128,
}
