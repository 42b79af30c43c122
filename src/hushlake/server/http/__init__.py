"""The HTTP layer: connections, routing, request decoding, error responses and the OpenAPI document."""
