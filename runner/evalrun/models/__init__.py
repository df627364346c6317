"""From a model in a spec to exact files, a chat template and a key."""
