"""Conversations of several turns. A driver leads each, and one loop gets its turns answered."""
