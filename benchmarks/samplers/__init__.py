"""How far each method's slope and verdict can be trusted on small non-linear networks, with NUTS as the truth."""
