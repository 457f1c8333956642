"""Files and folders that are named for training or testing, and so for no site."""

import re

JOINED = "The training and test parts were joined, and are not sites. Every site gets test rows of its own."
_SPLIT = r"(?:train(?:ing)?|test(?:ing)?|val|valid|validation|dev|eval|holdout)(?:[ _-]?(?:set|data|images))?"


def without_split(name: str) -> str:
    """Of bern_train that is bern, and of train nothing."""
    return re.sub(rf"(?i)^{_SPLIT}$|^{_SPLIT}[_.-]|[ _.-]{_SPLIT}$", "", name)


def is_split(name: str) -> bool:
    return not without_split(name)
