"""Turns notifications and digests into deliveries, which the channels then send.

The two jobs are `fan_out` and `digests`. Both hand every user and channel to a `DeliveryWriter`.
"""
