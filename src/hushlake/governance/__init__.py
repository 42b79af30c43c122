"""What an owner requests: erasure, rebuild, repair, key rotation and tokens."""
