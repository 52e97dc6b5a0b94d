"""Messages name a setting as Python callers write it, such as `train_ratio=`. The command shows its flag."""

import logging
import re

_KEYWORD = re.compile(r"`([a-z_]+)=([^`]*)`")


def with_flags(message: str) -> str:
    def flag(match: re.Match[str]) -> str:
        value = "" if match[2] == "True" else match[2] if " " in match[2] else match[2].strip("'")
        return f"--{match[1].replace('_', '-')} {value}".rstrip()

    return _KEYWORD.sub(flag, message)


class FlagFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return with_flags(super().format(record))
