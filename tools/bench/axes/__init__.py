"""The rows whose cells have several axes, delays or tokens, and their sides."""
