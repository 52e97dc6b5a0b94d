"""Trials, and what describes them: channel names, units, the filter and the window."""
