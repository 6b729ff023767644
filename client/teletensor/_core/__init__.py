"""Values, and the one dispatch point that hands each op to a target."""
