"""Advice on tolerances, from stored runs. Nothing here changes anything.

`samples` reads a case's runs for the policy, and `advice` puts the policy's answer into words. `creeping` finds the
passing cases whose error is growing toward their limit.
"""
