"""A package, so that the browser and the server end with these tests."""
