"""Tells bounces, delay warnings, complaints and automatic replies from mail that a person wrote, and reads them."""
