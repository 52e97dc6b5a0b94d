"""The paper's methods and the baselines, each registered once in `registry`."""
