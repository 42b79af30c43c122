"""Live windows, model scores and the decision log."""
