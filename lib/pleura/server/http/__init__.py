"""The guard, logins, and the routes that both apps share."""
