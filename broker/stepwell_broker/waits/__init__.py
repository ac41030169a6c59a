"""Listing and settling what parked calls wait for."""
