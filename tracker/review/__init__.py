"""Reviewing an issue: read its runs, ask the policy, and write down what follows: jobs, blockers, history, state."""
