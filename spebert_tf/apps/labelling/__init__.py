"""`spebert label`: the store, the loop with the model in it, its routes and its page."""
