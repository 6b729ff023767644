"""The devices that run in the client: custom ones, made of a user's hooks, and parallel ones."""
