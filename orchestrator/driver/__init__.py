"""The one driver loop, which serves every dispatcher."""
