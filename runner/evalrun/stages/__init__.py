"""The four stages. Each can be run again at any time, and twice at once, without harm."""
