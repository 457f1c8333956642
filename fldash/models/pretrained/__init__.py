"""Pretrained models from a model hub or a folder. They need the extra `pretrained`."""
