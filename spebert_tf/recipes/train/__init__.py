"""The recipe of `spebert train`: the best model that a user's own data allows."""
