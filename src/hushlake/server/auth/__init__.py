"""Authentication of requests, and authorization of what a role may read."""
