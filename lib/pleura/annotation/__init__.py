"""The rules of annotating, apart from any server."""
